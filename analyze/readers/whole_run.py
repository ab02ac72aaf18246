"""What a capture of format 2 knows beyond its trace: the whole run, the lines that ran, and the modules.

They travel as JSON in the table raw_facts, so that a --db file keeps them.
"""

from typing import Annotated

import msgspec

Ns = Annotated[int, msgspec.Meta(ge=0, le=10**18)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class SampledPlace(msgspec.Struct):
    file: str
    function: str
    line: int | None = None
    text: str | None = None
    class_name: str | None = msgspec.field(default=None, name="class")
    cell: str | int | None = None
    share: Share | None = None


class Part(msgspec.Struct):
    part: str
    ns: Ns
    kind: str | None = None
    count: Ns | None = None
    place: SampledPlace | None = None
    stack: list[str] | None = None


class Compilations(msgspec.Struct):
    during_steps: Ns = 0
    during_steps_ns: Ns = 0


class Run(msgspec.Struct):
    duration_ns: Ns
    parts: list[Part]
    steps: Ns = 0
    mean_step_ns: Ns | None = None
    complete: bool = True
    steps_after_profiler: Ns | None = None
    step_source: str | None = None
    compilations: Compilations | None = None


class Line(msgspec.Struct):
    line: int | None = None
    text: str | None = None
    samples: float = 0
    calls: str | None = None  # the Python function that the line was inside


class Function(msgspec.Struct):
    file: str
    function: str
    lines: list[Line]
    frame: str = ""
    class_name: str | None = msgspec.field(default=None, name="class")
    cell: str | int | None = None


class Modules(msgspec.Struct):
    """How the paths of the program's modules begin in a trace: `numpy/`, or `train.py`."""

    own: list[str] = []
    installed: list[str] = []


def run_in(facts: dict[str, str]) -> Run | None:
    return msgspec.json.decode(facts.get("run", "null"), type=Run | None)


def functions_in(facts: dict[str, str]) -> list[Function]:
    return msgspec.json.decode(facts.get("lines", "[]"), type=list[Function])


def modules_in(facts: dict[str, str]) -> Modules:
    return msgspec.json.decode(facts.get("modules", "{}"), type=Modules)
