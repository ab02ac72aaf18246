"""Automatic ranges for the modules of a model."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, Callable

from .marks import annotate

PREFIX = "nn.Module: "


def annotate_modules(model: Any) -> Callable[[], None]:
    """Give each module of a torch model, or each layer of a Keras model, a range. Returns what undoes it."""
    undo = ExitStack()
    if hasattr(model, "_flatten_layers"):
        for layer in model._flatten_layers():
            undo.callback(object.__setattr__, layer, "call", layer.call)
            object.__setattr__(layer, "call", annotate(PREFIX + layer.name)(layer.call))
    elif hasattr(model, "named_modules"):
        for path, module in model.named_modules():
            if not hasattr(module, "_c"):  # TorchScript modules take no hooks
                _hook_module(module, path or type(module).__name__, undo)
    else:
        raise TypeError(f"annotate_modules needs a torch module or a Keras model, not {type(model).__name__}")
    return undo.close


class _Hooks:
    """A class, not closures, so that the model can still be copied and pickled."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.range = annotate(PREFIX + name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hooks, (self.name,)

    def before(self, *_: Any) -> None:
        self.range.__enter__()

    def after(self, *_: Any) -> None:
        self.range.__exit__(None, None, None)


def _hook_module(module: Any, name: str, undo: ExitStack) -> None:
    hooks = _Hooks(name)
    undo.callback(module.register_forward_pre_hook(hooks.before).remove)
    try:
        after = module.register_forward_hook(hooks.after, always_call=True)  # also when forward raises
    except TypeError:  # before torch 2.1
        after = module.register_forward_hook(hooks.after)
    undo.callback(after.remove)
