"""All that a comparison needs of one trace, so that only one is loaded at a time."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from whyidle.analyze.events import frames
from whyidle.analyze.results import Device, Report, selection
from whyidle.analyze.storage.database import Database

# What torch.compile puts around the code that it made.
COMPILED = ("Torch-Compiled Region", "CompiledFunction", "## Call Compiled")


class Cost(NamedTuple):
    calls: int
    ns: int


@dataclass
class Launched:
    name: str
    ops: list[dict[str, Any]]  # the name, stack and calls of each op around it, innermost first
    ranges: list[str]
    calls: int
    ns: int


@dataclass
class ComparedRun:
    report: Report
    host: dict[str, dict[str, Cost]]  # self time by kind (op, module, function, range, api) and name
    launched: list[Launched]
    uploaded_bytes: int
    units: int = 1  # what totals are divided by: the steps, if both sides have them
    marks_loading: bool = False
    own_functions: set[str] = field(default_factory=set)  # without folders and lines, which often change
    shapes: set[tuple[str, str]] = field(default_factory=set)  # each with its op
    grids: set[tuple[str, str]] = field(default_factory=set)  # each with its kernel

    @classmethod
    def of(cls, db: Database, report: Report) -> "ComparedRun":
        host: dict[str, dict[str, Cost]] = defaultdict(dict)
        for kind, name, calls, ns in db.ask("comparison/run.host_costs").fetchall():
            host[kind][name] = Cost(calls, ns)
        own = [frames.parse(name) for (name,) in db.ask("comparison/run.own_functions").fetchall()]
        return cls(
            report,
            host,
            db.rows(Launched, "comparison/run.launched"),
            db.one("comparison/run.uploaded_bytes"),
            marks_loading=db.one("comparison/run.marks_loading"),
            own_functions={frame.caption for frame in own if frame},
            shapes=set(db.ask("comparison/run.shapes").fetchall()),
            grids=set(db.ask("comparison/run.grids").fetchall()),
        )

    @property
    def device(self) -> Device | None:
        return selection.busiest(self.report)

    @property
    def asleep_ns(self) -> float:
        """The time that the program sleeps in a step, or in the window if it has no steps."""
        return self.host["function"].get("<built-in function sleep>", Cost(0, 0)).ns / self.units

    @property
    def replays_graph(self) -> bool:
        return any("GraphLaunch" in name for name in self.host["api"])

    @property
    def is_compiled(self) -> bool:
        return any(name.startswith(COMPILED) for name in (*self.host["op"], *self.host["range"]))
