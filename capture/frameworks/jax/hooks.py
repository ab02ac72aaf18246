"""Finds the steps of a JAX program: the calls of its jitted functions.

One that took a gradient while it was traced is a training step. Any other is a model call.

`jax.jit` and what it returns stay JAX's own. JAX calls a hook after each call that it dispatches in C++.
The other calls, such as the first, go through one of its Python functions, which we watch.
"""

from __future__ import annotations

import functools
import sys
import types
from typing import Any, Callable, Hashable

from ...functions import frames_from
from ...in_process.hooking import BaseAgent
from ...owners import OUR_FOLDER

# The function in `jax._src.pjit` that runs a call in Python, and which of its arguments is the program's.
_PYTHON_DISPATCH = {"_run_python_pjit": 2, "_python_pjit_helper": 0}  # the second is from older versions
_PMAP = "jax._src.pmap"  # it jits a function of its own for each of the program's
MOST_WRAPPERS = 20


def _hook_setting() -> tuple[Callable[[], Any], Callable[[Any], None]]:
    """How to get, and how to set, the function that JAX calls after each call that it dispatches in C++."""
    setting = getattr(sys.modules["jax._src.api"], "_post_hook_state", None)
    if setting is not None:
        return setting.get_global, setting.set_global
    state = sys.modules["jax._src.lib"].jax_jit.global_state()  # in older versions
    return lambda: state.post_hook, functools.partial(setattr, state, "post_hook")


class _Steps:
    def __init__(self, agent: BaseAgent) -> None:
        self._agent = agent
        self._training: set[Hashable] = set()
        self._get_hook, self._set_hook = _hook_setting()
        self._jax_hook: Callable[..., None] | None = None  # JAX's check for NaNs uses the same hook
        # This returns False under `vmap`, `grad` and the like, where a call does no work of its own.
        self.is_eager = sys.modules["jax._src.core"].trace_state_clean

    def hook_fast_calls(self) -> None:
        """JAX replaces the hook whenever the program sets `jax_debug_nans`, so this is done again."""
        hook = self._get_hook()
        if hook != self._after_fast_call:
            self._jax_hook = hook
            self._set_hook(self._after_fast_call)

    def _after_fast_call(self, jitted: Any, *call: Any) -> None:
        if self._jax_hook is not None:
            self._jax_hook(jitted, *call)
        self.after_call(getattr(jitted, "__wrapped__", None), call[-1])

    def after_call(self, jitted_function: Any, result: Any) -> None:
        function = _innermost(jitted_function)
        key = _identify(function)
        if key in self._training:
            self._agent.boundary("optimizer", key, "jax", result)
        elif function is not None and not _is_jaxs_own(function):
            self._agent.boundary("module", key, "jax", result)

    def took_gradient(self, *_: Any, **__: Any) -> None:
        """The outermost function that JAX is tracing for a call is then a training step."""
        traced = None
        for frame in frames_from(sys._getframe(1)):
            if frame.f_code.co_name == "cache_miss" and frame.f_globals.get("__package__") == "jax._src":
                traced = frame.f_locals.get("fun")
        if traced is not None:
            self._training.add(_identify(_innermost(traced)))


def _innermost(function: Any) -> Any:
    """Return the function that is left without its transforms, decorators and bound arguments."""
    for _ in range(MOST_WRAPPERS):
        kind = type(function)
        if issubclass(kind, functools.partial):
            function = function.func
        elif kind is types.MethodType:
            function = function.__func__
        elif "__wrapped__" in _attributes(function):
            function = _attributes(function)["__wrapped__"]
        else:
            break
    return function


def _identify(function: Any) -> Hashable:
    """A function is known by its source, since a program may jit one function again in each step."""
    if _module_of(function) in ("", _PMAP):
        return id(function)
    return function.__code__.co_filename, function.__code__.co_firstlineno, function.__name__


def _is_jaxs_own(function: Any) -> bool:
    """JAX jits functions of its own, such as those of `jax.numpy`. Their calls are no steps."""
    module = _module_of(function)
    return module.startswith("jax._src.") and module != _PMAP


def _module_of(function: Any) -> str:
    """The name is empty for any callable but a plain function."""
    return str(function.__globals__.get("__name__")) if type(function) is types.FunctionType else ""


def _attributes(value: Any) -> Any:
    """Return an object's `__dict__`, and run no `__getattr__` of the program's."""
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


def _watch_python_dispatch(pjit: Any, name: str, steps: _Steps, agent: BaseAgent) -> None:
    dispatch = getattr(pjit, name)

    @functools.wraps(dispatch)
    def watched(*args: Any, **kwargs: Any) -> Any:
        result = dispatch(*args, **kwargs)
        if steps.is_eager():
            steps.hook_fast_calls()
            steps.after_call(args[_PYTHON_DISPATCH[name]], result[0])
        return result

    agent.patch(pjit, name, watched, "optimizer")


def _watch_compiled_ahead_of_time(compiled: Any, agent: BaseAgent) -> None:
    call = compiled.__call__

    @functools.wraps(call)
    def watched(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = call(self, *args, **kwargs)
        agent.boundary("module", id(self), "jax", result)
        return result

    agent.patch(compiled, "__call__", watched, "module")


def install(jax: Any, agent: BaseAgent) -> None:
    # JAX names the program's line in errors and in compiled code. It must not take a line of ours for that.
    for helper in ("traceback_util", "source_info_util"):
        sys.modules[f"jax._src.{helper}"].register_exclusion(OUR_FOLDER)
    steps = _Steps(agent)
    steps.hook_fast_calls()
    pjit = sys.modules["jax._src.pjit"]
    for name in _PYTHON_DISPATCH:
        if hasattr(pjit, name):
            _watch_python_dispatch(pjit, name, steps, agent)
    _watch_compiled_ahead_of_time(jax.stages.Compiled, agent)
    autodiff = sys.modules.get("jax._src.interpreters.ad")
    if hasattr(autodiff, "linearize"):
        agent.before(autodiff, "linearize", steps.took_gradient, "optimizer")
    profiler = sys.modules["jax._src.profiler"]
    starts = [(jax.profiler, "start_trace"), (profiler, "start_trace")]
    if hasattr(profiler, "ProfileSession"):  # in newer versions, where `start_trace` uses it too
        starts = [(profiler.ProfileSession, "start")]
    for owner, name in starts:
        agent.before(owner, name, lambda *_, **__: agent.observer.stand_aside("own_profiler"))


AFTER_IMPORT = {"jax": install}
