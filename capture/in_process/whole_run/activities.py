"""Says from a stack what the program is doing when it is not stepping."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from ...functions import Function, Stack, is_importing
from ...owners import STANDARD, USER

VALIDATION, CHECKPOINT, WAITING, OTHER = "validation", "checkpoint", "waiting", "other"

# The user's functions go by their name, which must say what they do: `is_valid` and `max_val` do not.
_VALIDATE = "(val|valid|validate|validation|eval|evaluate|evaluation|test)"
_MODEL_WORD = "(model|net|network|agent|policy|checkpoint|one|epoch|step|loop|batch|loss|accuracy|set|fn)"
_USER_VALIDATES = re.compile(
    rf"^_*((run|do|on|{_MODEL_WORD})_)*{_VALIDATE}(_{_MODEL_WORD})*(_(on|and|with|end)(_.*)?)?$"
    r"|_(validation|evaluation)$"
)
_USER_SAVES = re.compile(
    r"^_?(checkpoint|ckpt)$|(^|_)(save|write|dump)(_\w+)?_?(checkpoint|ckpt|model|weight|state)s?($|_)"
)
# Libraries also "validate" arguments, "evaluate" formulas and "save" tensors for the backward pass, so
# theirs go by `path:name`.
_LIBRARY_VALIDATES = re.compile(
    r"/evaluation_loop\.py:|:_?(evaluate_policy|(evaluation|validation|eval)_(loop|step))$"
    r"|train\w*\.py:_?evaluate$"
)
_LIBRARY_SAVES = re.compile(
    r":_?(save|dump)_\w*(checkpoint|pretrained|model|weights)$"
    r"|(^/torch/serialization|/checkpoint/.*|^/safetensors/.*)\.py:_?save(_file)?$"
)
_BLOCKS = re.compile(
    r"^/(selectors|socket|ssl|asyncio/windows_events)\.py:|^/threading\.py:(wait|join|_wait_for_tstate_lock)$"
    r"|^/concurrent/futures/thread\.py:_worker$"
)
# Waiting inside these is for work that the program asked for itself.
_OWN_WORK = re.compile(r"^/(multiprocessing|urllib3?|requests|httpx|torch|tensorflow|jax)/|^/subprocess\.py")


class Activity(NamedTuple):
    kind: str
    entry: tuple[Function, int] | None = None  # tells OTHER ones apart: where the loop's code left for it


def activity_of(stack: Stack, loop: Stack, serves: bool) -> Activity:
    """`loop` is the stack at a step's end. What the two share, such as `train_and_evaluate`, says nothing."""
    shared = 0
    while shared < min(len(stack), len(loop)) and stack[shared][0] is loop[shared][0]:
        shared += 1
    kinds = set() if is_importing(stack[shared:]) else {_kind(function) for function, _ in stack[shared:]}
    if CHECKPOINT in kinds:  # first, as trainers save from inside their validation
        return Activity(CHECKPOINT)
    if VALIDATION in kinds:
        return Activity(VALIDATION)
    if serves and is_waiting(stack):
        return Activity(WAITING)
    return Activity(OTHER, stack[shared - 1] if shared else None)


def is_waiting(stack: Stack) -> bool:
    """Whether the thread is blocked until a request, or another thread, gives it something to do."""
    if not stack or not _blocks(stack[-1][0]):
        return False
    return not any(function.owner != USER and _OWN_WORK.search(function.path) for function, _ in _tail(stack))


def _tail(stack: Stack) -> Stack:
    """The frames below the innermost one of the user's."""
    own = [depth for depth, (function, _) in enumerate(stack) if function.owner == USER]
    return stack[own[-1] :] if own else stack


@functools.lru_cache(maxsize=8192)
def _blocks(function: Function) -> bool:
    return function.owner == STANDARD and _BLOCKS.search(f"{function.path}:{function.name}") is not None


@functools.lru_cache(maxsize=8192)
def _kind(function: Function) -> str:
    if function.owner == USER:
        name, saves, validates = function.name.lower(), _USER_SAVES, _USER_VALIDATES
    else:
        name, saves, validates = f"{function.path}:{function.name}", _LIBRARY_SAVES, _LIBRARY_VALIDATES
    if saves.search(name):
        return CHECKPOINT
    return VALIDATION if validates.search(name) else OTHER
