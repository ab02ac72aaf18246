"""A Python frame, which a trace names `file(line): function`. Only this module takes such a name apart."""

import functools
import re
from dataclasses import dataclass

TOP_LEVEL = "<module>"

_NAME = re.compile(
    r"(?P<file>.*)\((?P<line>-?\d{1,9})\): (?P<qualified>(?:.*\.)?(?P<function>.+))", re.DOTALL
)
# torch drops these folders from a frame's path. TensorFlow and old versions of torch may keep them.
_LIBRARY_FOLDER = re.compile(r"^.*/((site|dist)-packages|lib(64)?/python\d[\d.]*t?|Lib)/")
# After a graph break, torch.compile runs the rest of a function under a name like this.
_RESUMED = re.compile(r"^torch_dynamo_resume_in_(.+)_at_\d+$")


@dataclass(frozen=True)
class Frame:
    file: str  # as the trace has it
    line: int  # where the function begins; a few traces have the line that runs
    qualified: str  # the function as the trace has it, perhaps with its class
    function: str
    path: str  # the file with forward slashes, and without the folder of libraries that it is in

    @property
    def caption(self) -> str:
        """The caption has no line, since the reader would take a function's first line for the slow one."""
        file = self.path.rpartition("/")[2]
        return f"the top level of {file}" if self.function == TOP_LEVEL else f"{self.function} ({file})"


@functools.lru_cache(maxsize=100_000)
def parse(name: str) -> Frame | None:
    """None for any other name, such as a built-in function's or an op's."""
    if not (match := _NAME.fullmatch(name)):
        return None
    path = _LIBRARY_FOLDER.sub("", match["file"].replace("\\", "/"))
    function = _RESUMED.sub(r"\1", match["function"])
    return Frame(match["file"], int(match["line"]), match["qualified"], function, path)


def name_of(file: str, line: int, function: str) -> str:
    return f"{file}({line}): {function}"
