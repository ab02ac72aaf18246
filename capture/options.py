"""What the user asked for. It travels as JSON: to the program's processes, and to a server."""

from __future__ import annotations

from typing import Any, NamedTuple

VARIABLE = "WHYIDLE_CAPTURE"  # holds the options and the folder, in the recorded program's environment


class Options(NamedTuple):
    engine: str | None = None  # None: chosen from the command and from the framework that steps
    steps: int | None = None  # None: about ten
    warmup: int = 3
    seconds: float | None = None  # record a time window and look for no steps
    stacks: bool = True
    source: bool = True  # store the text of the lines that were seen running
    watch: float = 10.0  # with `stop`: seconds from the first step in which to look for pauses
    delay: float = 0.0
    on_signal: bool = False
    stop: bool = False
    nsys: str | None = None
    trial: dict[str, Any] | None = None  # for `whyidle try`: the fields of a `Plan`
    sandbox: dict[str, Any] | None = None  # and those of its `Sandbox`
    files: dict[str, str | None] | None = (
        None  # that its edit writes or deletes, with a character for each byte
    )
    variables: dict[str, str | None] | None = None  # that its edit sets or unsets

    @property
    def waits(self) -> bool:
        return self.on_signal or self.delay > 0
