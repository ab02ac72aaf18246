"""Tells a model from a transform or a loss, which are modules too. A model has weights."""

from __future__ import annotations

from typing import Any

from .roles import Roles

# These may keep their weights out of sight.
_OPAQUE = ("torch.jit.", "torch.ao.", "torch.nn.quantized.")
# Frozen weights below this share of the program's largest tensor are constants, as a transform's mean is.
LEAST_FROZEN_SHARE = 0.01


class Models:
    def __init__(self, parameter: Any) -> None:
        self._parameter = parameter  # a subclass may not know its size yet, or run code of its own
        self._largest = 0
        self._have_weights = False
        self.roles = Roles()

    def made(self, module: Any) -> None:
        self.roles.made(module)
        self._have_weights |= type(module).__module__.startswith(_OPAQUE)

    def given_weights(self, _module: Any, name: str, param: Any) -> None:
        self._have_weights |= param is not None
        if type(param) is self._parameter:
            self._largest = max(self._largest, param.numel())

    def unpickled(self, module: Any, state: dict[str, Any]) -> None:
        self.roles.made(module)
        self._have_weights |= bool(_filled(state, "_parameters"))

    def is_model(self, module: Any) -> bool:
        """In a program with no weights at all, any module is."""
        parts, seen = [module], {id(module)}  # modules may refer to each other
        frozen = 0
        for part in parts:
            if type(part).__module__.startswith(_OPAQUE):
                return True
            for weights in _filled(vars(part), "_parameters"):
                if type(weights) is not self._parameter or weights.requires_grad:
                    return True
                if (frozen := frozen + weights.numel()) >= LEAST_FROZEN_SHARE * self._largest:
                    return True
            inner = [each for each in _filled(vars(part), "_modules") if id(each) not in seen]
            seen.update(map(id, inner))
            parts += inner
        return not self._have_weights


def _filled(state: dict[str, Any], table: str) -> list[Any]:
    return [each for each in state.get(table, {}).values() if each is not None]
