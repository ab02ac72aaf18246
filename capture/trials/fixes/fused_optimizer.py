"""Has an optimizer of torch's update all parameters at once: fused if it can be, and else grouped."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable, Sequence

from ..edits import Site, Sources, name_of, only
from ..injector import Injector
from .fix import FLOAT32_ROUNDING, Fix


class FusedOptimizer(Fix):
    id, title = "fused_optimizer", "fused optimizer"
    code = "fused=True for Adam, AdamW and SGD; foreach=True for the others"
    rounding = FLOAT32_ROUNDING
    why_no_effect = "the program makes no optimizer of torch's that has a quicker form"

    def put_in(self, injector: Injector) -> None:
        def after_import(torch: Any) -> None:
            for kind in vars(torch.optim).values():
                if isinstance(kind, type) and _form(kind.__name__) in inspect.signature(kind).parameters:
                    injector.wrap(kind, "__init__", functools.partial(self._create, kind))

        injector.after_import("torch", after_import)

    def _create(
        self, kind: type, original: Callable[..., None], optimizer: Any, *args: Any, **kwargs: Any
    ) -> None:
        form = _form(kind.__name__)
        if type(optimizer) is kind and not kwargs.get(form):
            kwargs.pop("foreach", None)
            kwargs[form] = True
            self.took_effect()
        original(optimizer, *args, **kwargs)

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        for source, line in sources.innermost(sites):
            call = only(source.calls(r"Ad\w+|[NR]Adam|A?SGD|RMSprop|Rprop", line))
            form = _form(name_of(call.func))
            source.set_keyword(call, form, "True")
            if form == "fused" and any(keyword.arg == "foreach" for keyword in call.keywords):
                source.set_keyword(call, "foreach", "None")


def _form(optimizer: str) -> str:
    return "fused" if optimizer in ("Adam", "AdamW", "SGD") else "foreach"
