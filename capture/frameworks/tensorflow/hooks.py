"""Finds the steps of a TensorFlow or Keras program.

A compiled function that applied an optimizer while it was traced is a training step: that covers
`fit`, `train_on_batch` and a loop of one's own. Any other compiled function, or a model called
eagerly, is a model call.
"""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any

from ...in_process.hooking import BaseAgent


class _Calls(threading.local):
    calling = False
    applying = False
    applied = False


_calls = _Calls()
_training: set[int] = set()  # the ids of the functions that are training steps


def install(tf: Any, agent: BaseAgent) -> None:
    _watch_calls(type(tf.function(lambda: None)), tf, agent, "optimizer")
    agent.before(
        sys.modules["tensorflow.python.profiler.profiler_v2"]._pywrap_profiler,
        "ProfilerSession",
        lambda *_, **__: agent.observer.stand_aside("own_profiler"),
    )


def install_keras(keras: Any, agent: BaseAgent) -> None:
    tf = sys.modules.get("tensorflow")
    if tf is None or keras.backend.backend() != "tensorflow":
        return
    _watch_calls(keras.Model, tf, agent, "module")
    optimizers = keras.optimizers
    for base in {optimizers.Optimizer, getattr(getattr(optimizers, "legacy", None), "Optimizer", None)}:
        if hasattr(base, "apply_gradients"):
            _watch_optimizer(base, tf, agent)


AFTER_IMPORT = {"tensorflow": install, "keras": install_keras, "tf_keras": install_keras}


def _leave_unconverted(function: Any) -> Any:
    function.autograph_info__ = None  # AutoGraph then calls it as it is
    return function


def _watch_calls(kind: Any, tf: Any, agent: BaseAgent, finds: str) -> None:
    call = kind.__call__

    @functools.wraps(call)
    def watched(self: Any, *args: Any, **kwargs: Any) -> Any:
        if _calls.calling or _calls.applying or not tf.executing_eagerly():
            return call(self, *args, **kwargs)
        _calls.calling, _calls.applied = True, False
        try:
            result = call(self, *args, **kwargs)
        finally:
            _calls.calling = False
        if _calls.applied:
            _training.add(id(self))
        agent.boundary("optimizer" if id(self) in _training else "module", id(self), "tensorflow", result)
        return result

    agent.patch(kind, "__call__", _leave_unconverted(watched), finds)


def _watch_optimizer(base: Any, tf: Any, agent: BaseAgent) -> None:
    name = "apply" if hasattr(base, "apply") else "apply_gradients"
    apply = getattr(base, name)

    @functools.wraps(apply)
    def watched(self: Any, *args: Any, **kwargs: Any) -> Any:
        outermost, _calls.applying = not _calls.applying, True
        try:
            result = apply(self, *args, **kwargs)
        finally:
            _calls.applying = not outermost
        _calls.applied = True
        if outermost and not _calls.calling and tf.executing_eagerly():
            agent.boundary("optimizer", id(self), "tensorflow")
        return result

    agent.patch(base, name, _leave_unconverted(watched), "optimizer")
    agent.before(base, "__init__", lambda *_, **__: agent.observer.optimizer_made())
