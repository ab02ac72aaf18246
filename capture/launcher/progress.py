"""Tells the user what whyidle is doing, whenever that takes long enough to look like a hang."""

from __future__ import annotations

from typing import Any

from ..messages import say
from ..options import Options

QUIET_SECONDS = 3.0  # a stage that is over sooner needs no word
SEARCH_SECONDS = 20.0  # importing a framework alone can take half of this


class Progress:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._stage, self._since = "", 0.0
        self._said: set[str] = set()

    def tell(self, statuses: list[dict[str, Any]], now: float) -> None:
        stage, quiet = self._describe(statuses)
        if stage != self._stage:
            self._stage, self._since = stage, now
        elif stage and stage not in self._said and now - self._since >= quiet:
            self._said.add(stage)
            say(stage)

    def _describe(self, statuses: list[dict[str, Any]]) -> tuple[str, float]:
        stacks = self._options.stacks and not self._options.trial  # `whyidle try` has no such flag
        stages = {status.get("stage") for status in statuses}
        if "saving" in stages:
            advice = " With --no-stacks it is smaller and quicker." if stacks else ""
            return f"writing a large trace; the program is paused until that is done.{advice}", QUIET_SECONDS
        if stages & {"priming", "settling", "recording", "window"}:
            return "recording; the program may run slower meanwhile.", QUIET_SECONDS
        if statuses and all(status.get("unrecorded_note") for status in statuses):
            return statuses[0]["unrecorded_note"]["message"], SEARCH_SECONDS
        if not all(status.get("done") for status in statuses):
            return "still watching the program's steps; Ctrl-C ends it, and keeps any so far.", SEARCH_SECONDS
        return "", 0.0
