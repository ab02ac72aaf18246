"""Finds the steps of a JAX program: the calls of its jitted functions.

One that took a gradient while it was traced is a training step. Any other is a model call.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
import threading
import types
from typing import Any, Callable, Hashable

from ..interface import Listener

_COMPILED = "/jax/core/compile/backend_compile_duration"


class _Calls(threading.local):
    inside = False
    took_gradient = False


_calls = _Calls()


class _Steps:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._training: set[Hashable] = set()
        # False under `vmap`, `grad` and the like, where a call does no work of its own.
        self._is_eager = getattr(sys.modules["jax._src.core"], "trace_state_clean", lambda: True)

    def call(self, key: Hashable, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if _calls.inside:
            return function(*args, **kwargs)
        _calls.inside, _calls.took_gradient = True, False
        try:
            result = function(*args, **kwargs)
        finally:
            _calls.inside = False
        if _calls.took_gradient:
            self._training.add(key)
        if self._is_eager():
            self._listener.boundary("optimizer" if key in self._training else "module", key, "jax")
        return result


class _Jitted:
    """Stands in for a jitted function, whose own type is written in C++ and takes no hook."""

    def __init__(self, function: Any, steps: _Steps) -> None:
        functools.update_wrapper(self, function)
        for name in ("__wrapped__", "lower", "trace", "eval_shape"):  # some checks bypass `__getattr__`
            if hasattr(function, name):
                setattr(self, name, getattr(function, name))
        self._whyidle = (function, steps, _identify(function))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, steps, key = self._whyidle
        return steps.call(key, function, args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whyidle[0], name)

    def __repr__(self) -> str:
        return repr(self._whyidle[0])

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ([self._whyidle[0]], 0)  # what is loaded is JAX's own, and needs no whyidle


def _identify(function: Any) -> Hashable:
    """By its source, since a program may jit one function again in each step."""
    inner = inspect.unwrap(function)
    while isinstance(inner, functools.partial):
        inner = inner.func
    code = getattr(inner, "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else id(inner)


def install(jax: Any, listener: Listener) -> None:
    steps = _Steps(listener)

    def watch(transform: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(transform)
        def watched(*args: Any, **kwargs: Any) -> Any:
            made = transform(*args, **kwargs)
            # With no function, as in `@jax.jit(donate_argnums=0)`, it has made a decorator.
            return _Jitted(made, steps) if args or "fun" in kwargs else watch(made)

        return watched

    # Only the public names: JAX's own functions, such as those of `jax.numpy`, are no steps.
    for name in ("jit", "pmap"):
        if name in vars(jax):
            listener.patch(jax, name, watch(getattr(jax, name)), "optimizer")

    run_compiled = jax.stages.Compiled.__call__

    def watched_compiled(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return steps.call(id(self), run_compiled, (self, *args), kwargs)

    def took_gradient(*_: Any, **__: Any) -> None:
        _calls.took_gradient = True

    def on_event(event: str, seconds: float, **_: Any) -> None:
        if event == _COMPILED:
            listener.compiled(int(seconds * 1e9))

    listener.patch(jax.stages.Compiled, "__call__", watched_compiled, "module")
    autodiff = sys.modules.get("jax._src.interpreters.ad")
    if hasattr(autodiff, "linearize"):
        listener.before(autodiff, "linearize", took_gradient, "optimizer")
    for module in (jax.profiler, sys.modules["jax._src.profiler"]):
        listener.before(module, "start_trace", lambda *_, **__: listener.give_way())
    jax.monitoring.register_event_duration_secs_listener(on_event)


AFTER_IMPORT = {"jax": install}
