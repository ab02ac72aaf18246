"""What each fix says and does. Its `id` is that of the findings' fixes."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable, ClassVar, Sequence

from ...functions import frames_from
from ...owners import USER, owner_of
from ..edits import CannotEdit, Site, Sources
from ..injector import Injector

MOST_SITES = 20
FLOAT32_ROUNDING = 1e-3  # how far another order of sums moves a loss, as a share of it


class Fix:
    id = ""
    title = ""  # `{}` stands for the value, in the title and the code
    code = ""  # the edit, for a person to make
    code_for: ClassVar[dict[str, str]] = {}  # by framework, where it differs
    caution = ""  # what a short trial cannot show
    frameworks: tuple[str, ...] = ("torch",)
    rounding = 0.0  # how far it may move a loss, as a share of that
    changes_precision = False
    changes_draws = False  # whether the program gets other random numbers with it
    compiles = False
    why_no_effect = ""  # unless it learns more in the program

    def __init__(self, value: str = "") -> None:
        self.value = value
        self.sites: list[Site] = []  # where it took effect
        self.objection = ""  # a change of results that it has seen by itself
        self._lines: set[tuple[Any, ...]] = set()

    @staticmethod
    def values(cores: int) -> list[str]:
        """The values to search, the likeliest first."""
        return [""]

    @staticmethod
    def takes(value: str) -> str | None:
        """If the value does not suit the fix, say what would."""
        return "no value" if value else None

    # In the program.

    def put_in(self, injector: Injector) -> None:
        raise NotImplementedError

    def check(self) -> None:
        """At the trial's end: clear `sites` if the fix has turned out to do nothing."""

    def took_effect(self, site: Site | None = None) -> None:
        site = here() if site is None else site
        if len(self.sites) < MOST_SITES and site not in self.sites:
            self.sites.append(site)

    def left_out_call(self) -> None:
        """Note that the caller's call was left out. This is quick, since it is in the timed steps."""
        line = tuple((frame.f_code, frame.f_lineno) for frame in frames_from(sys._getframe(1))[:5])
        if line not in self._lines:
            self._lines.add(line)
            self.took_effect()

    def leave_out_in_loop(self, injector: Injector, owner: Any, name: str, result: Any = None) -> None:
        def call(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if not injector.has_stepped:
                return original(*args, **kwargs)
            self.left_out_call()
            return result

        injector.wrap(owner, name, call)

    def effect(self) -> dict[str, Any]:
        self.check()
        return {
            "sites": self.sites,
            "why_no_effect": self.why_no_effect,
            "objection": self.objection,
            "code": self.code,
        }

    # On the user's side.

    def edit(self, sources: Sources, sites: Sequence[Site]) -> None:
        raise CannotEdit


def here(value: Any = None) -> Site:
    """The user's frames on this thread, each with its variable that holds `value`."""
    site = []
    for frame in reversed(frames_from(sys._getframe(1))):
        if owner_of(frame.f_code.co_filename) == USER:
            variables = {} if value is None else {**frame.f_globals, **frame.f_locals}
            name = next((name for name, held in variables.items() if held is value), None)
            site.append([os.path.realpath(frame.f_code.co_filename), frame.f_lineno, name])
    return site


def whole_number(value: str) -> str | None:
    return None if not value or (value.isascii() and value.isdigit() and int(value)) else "a number above 0"


def uses_gpu() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda.is_initialized())


def override_jax_setting(fix: Fix, injector: Injector, name: str, value: Any) -> None:
    """JAX's default is the quick one, so the fix acts only where the program chose another."""

    def update(original: Callable[..., None], setting: str, wanted: Any) -> None:
        if setting == name and wanted != value:
            fix.took_effect()
        original(setting, value if setting == name else wanted)

    def after_import(jax: Any) -> None:
        injector.wrap(jax.config, "update", update)
        if getattr(jax.config, name) not in (None, value):  # from the environment
            fix.took_effect([])
            jax.config.update(name, value)

    injector.after_import("jax", after_import)
