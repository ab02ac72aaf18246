"""Tells a model from a transform or a loss, which are modules too. A model has weights."""

from __future__ import annotations

from typing import Any

# These may keep their weights out of sight.
_OPAQUE = ("torch.jit.", "torch.ao.", "torch.nn.quantized.")


class Models:
    def __init__(self) -> None:
        self._have_weights = False

    def made(self, module: Any) -> None:
        self._have_weights |= type(module).__module__.startswith(_OPAQUE)

    def given_weights(self, _module: Any, name: str, param: Any) -> None:
        self._have_weights |= param is not None

    def unpickled(self, _module: Any, state: dict[str, Any]) -> None:
        self._have_weights |= bool(_filled(state, "_parameters"))

    def is_model(self, module: Any) -> bool:
        """In a program with no weights at all, any module is."""
        parts, seen = [module], {id(module)}  # modules may refer to each other
        for part in parts:
            if type(part).__module__.startswith(_OPAQUE) or _filled(vars(part), "_parameters"):
                return True
            inner = [each for each in _filled(vars(part), "_modules") if id(each) not in seen]
            seen.update(map(id, inner))
            parts += inner
        return not self._have_weights


def _filled(state: dict[str, Any], table: str) -> list[Any]:
    return [each for each in state.get(table, {}).values() if each is not None]
