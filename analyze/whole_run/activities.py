"""Says from a sampled stack what the program is doing when it is not making a step."""

import functools
import re
from typing import NamedTuple

from whyidle.analyze.events.frames import Frame
from whyidle.analyze.events.spans import Label
from whyidle.analyze.whole_run.samples import Call, SampledStack, ThreadState, is_importing

VALIDATION, CHECKPOINT, WAITING, OTHER = "validation", "checkpoint", "waiting", "other"
COLLECTION = "collection"  # of garbage; this one is timed, and not sampled

# The user's functions go by their name, which must say what they do: `is_valid` and `max_val` do not. Nor
# does `checkpoint` alone, which is also what models call a layer that is computed twice to save memory.
_VALIDATE = "(val|valid|validate|validation|eval|evaluate|evaluation|test)"
_MODEL_WORD = "(model|net|network|agent|policy|checkpoint|one|epoch|step|loop|batch|loss|accuracy|set|fn)"
_USER_VALIDATES = re.compile(
    rf"^_*((run|do|on|{_MODEL_WORD})_)*{_VALIDATE}(_{_MODEL_WORD})*(_(on|and|with|end)(_.*)?)?$"
    r"|_(validation|evaluation)$"
)
_USER_SAVES = re.compile(r"(^|_)(save|write|dump)(_\w+)?_?(checkpoint|ckpt|model|weight|state)s?($|_)")
# Libraries also "validate" arguments, "evaluate" formulas and "save" tensors for the backward pass, so
# their functions go by `path:name`.
_LIBRARY_VALIDATES = re.compile(
    r"/evaluation_loop\.py:|:_?(evaluate_policy|(evaluation|validation|eval)_(loop|step))$"
    r"|train\w*\.py:_?evaluate$"
)
_LIBRARY_SAVES = re.compile(
    r":_?(save|dump)_\w*(checkpoint|pretrained|model|weights)$"
    r"|(^torch/serialization|/checkpoint/.*|^safetensors/.*)\.py:_?save(_file)?$"
)
_BLOCKS = re.compile(
    r"^(selectors|socket|ssl|asyncio/windows_events)\.py:|^threading\.py:(wait|join|_wait_for_tstate_lock)$"
    r"|^concurrent/futures/thread\.py:_worker$"
)
# A wait inside these is for work that the program asked for itself.
_OWN_WORK = re.compile(
    r"^(multiprocessing|urllib3?|requests|httpx|torch|tensorflow|jax)/|^(subprocess|concurrent/futures/_base)\.py"
)
_STARTS_THREADS = re.compile(r"^(threading|socketserver|runpy)\.py|^(concurrent|asyncio|http)/|^<frozen ")
_TRAINS = re.compile(r"^torch/optim/|:(backward|fit)$|(^|[:_/])train", re.IGNORECASE)
_RUNS_MODEL = re.compile(r"^torch/(nn/modules/module\.py|autograd/)|pjit\.py|polymorphic_function[/.]")


class Activity(NamedTuple):
    kind: str
    entry: Call | None = None  # for an OTHER one, the line at which the loop's code calls it


def activity_of(stack: SampledStack, loop: SampledStack) -> Activity:
    """`loop` is the stack at a step's end. What the two share, such as `train_and_evaluate`, says nothing."""
    shared = 0
    while shared < min(len(stack), len(loop)) and stack[shared].label is loop[shared].label:
        shared += 1
    own = () if is_importing(stack[shared:]) else stack[shared:]
    kinds = {_kind(call.frame, call.label.role == "user") for call in own}
    if CHECKPOINT in kinds:  # this goes first, as trainers save from inside their validation
        return Activity(CHECKPOINT)
    if VALIDATION in kinds:
        return Activity(VALIDATION)
    return Activity(OTHER, stack[shared - 1] if shared else None)


@functools.lru_cache(maxsize=10_000)
def _kind(frame: Frame, is_users: bool) -> str:
    if is_users:
        name, saves, validates = frame.function.lower(), _USER_SAVES, _USER_VALIDATES
    else:
        name, saves, validates = f"{frame.path}:{frame.function}", _LIBRARY_SAVES, _LIBRARY_VALIDATES
    if saves.search(name):
        return CHECKPOINT
    return VALIDATION if validates.search(name) else OTHER


def blocks(label: Label) -> bool:
    return (frame := label.frame) is not None and _BLOCKS.search(f"{frame.path}:{frame.function}") is not None


def is_waiting(stack: SampledStack) -> bool:
    """Whether the thread is blocked until a request, or another thread, gives it something to do."""
    if not stack or not blocks(stack[-1].label):
        return False
    for call in reversed(stack):
        if call.label.role == "user":
            return call is not stack[-1]
        if _OWN_WORK.search(call.frame.path):
            return False
    return True


def runs_model(stack: SampledStack) -> bool:
    return any(_RUNS_MODEL.search(call.frame.path) for call in stack)


def trains(stack: SampledStack) -> bool:
    return any(_TRAINS.search(f"{call.frame.path}:{call.frame.function}") for call in stack)


def at_work(states: list[ThreadState], loop: SampledStack) -> list[ThreadState]:
    """The threads of one sample that make the steps. In a server, many threads take turns at that."""
    states = [state for state in states if state.process == 0]
    root = next((call.label for call in loop if not _STARTS_THREADS.search(call.frame.path)), None)
    stepping = [state for state in states if any(call.label is root for call in state.stack)]
    busy = [state for state in stepping if not is_waiting(state.stack)]
    # While one thread computes in Python, the others mostly wait for the interpreter's lock.
    computing = [state for state in busy if state.computes]
    return computing or busy or stepping[:1] or [state for state in states if state.makes_steps]
