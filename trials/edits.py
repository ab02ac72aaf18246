"""An edit: the files, the command and the variables with which a program runs, where they are not its own."""

import ast
import difflib
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from whyidle.capture.messages import command_line
from whyidle.capture.secrets import mask_command, mask_line

Read = Callable[[str], bytes | None]  # a file's content, by its real path
Statement = tuple[str, int, int]  # a file's real path, a first line and a last one

ANY_LINE = 10**9
HELPER = "cuda_replay.py"  # a file that a patch may add, and of which only a part need run
MOST_STATEMENTS = 300  # that are watched, since their list travels in a variable of the environment
_RUNS_NO_CODE = (ast.Global, ast.Nonlocal, ast.Pass, ast.Try)


class CannotEdit(Exception):
    """The fix cannot be written safely, or would change nothing. The message says why."""


@dataclass
class Edit:
    command: tuple[str, ...]
    files: dict[str, bytes | None] = field(default_factory=dict)  # by real path; None deletes the file
    variables: dict[str, str | None] = field(default_factory=dict)  # None unsets one
    variant: int = 0  # each edit of the user's has its own, as it may prepare other data

    def over(self, read: Read) -> Read:
        """Reads the files as the edited program finds them."""
        return lambda path: self.files[path] if path in self.files else read(path)

    def on_top_of(self, base: "Edit") -> "Edit":
        """If it has no command, that of the base stays."""
        files, variables = base.files | self.files, base.variables | self.variables
        return Edit(self.command or base.command, files, variables, self.variant)

    def changes(self, before: Read) -> Iterator[tuple[str, bytes | None, bytes | None]]:
        for path, new in sorted(self.files.items()):
            if (old := before(path)) != new:
                yield path, old, new

    def as_command(self) -> str:
        """What the user would type, with no secret."""
        unset = [word for name, value in self.variables.items() if value is None for word in ("-u", name)]
        given = [f"{name}={value}" for name, value in self.variables.items() if value is not None]
        return command_line(mask_command(["env"] * bool(self.variables) + unset + given + list(self.command)))

    def diff(self, before: Read, folder: str) -> bytes:
        """`git apply` takes it in that folder."""
        lines: list[bytes] = []
        for path, old, new in self.changes(before):
            # A tab ends a name that holds spaces.
            names = [
                b"/dev/null" if text is None else os.fsencode(f"{side}/{relative(path, folder)}\t")
                for side, text in (("a", old), ("b", new))
            ]
            lines += difflib.diff_bytes(
                difflib.unified_diff, lines_of(old), lines_of(new), names[0], names[1]
            )
        return b"".join(
            line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
        )

    def shown_diff(self, before: Read, folder: str) -> str:
        """The same for a page or for JSON, which must hold no secret. The helper's text is left out."""
        files = {path: text for path, text in self.files.items() if not path.endswith(HELPER)}
        lines = replace(self, files=files).diff(before, folder).decode(errors="replace").splitlines()
        is_heading = re.compile(r"@@ |(--- a|\+\+\+ b)/").match
        return "\n".join(
            line.rstrip("\t") if is_heading(line) else line[:1] + mask_line(line[1:]) for line in lines
        )

    def folder_for_patch(self, before: Read, folder: str) -> str:
        """git takes no path that leads out of the folder in which it applies a patch."""
        paths = [path.replace("\\", "/") for path, _, _ in self.changes(before)]
        is_within = all(relative(path, folder) != path for path in paths)
        return folder if is_within else posixpath.commonpath([posixpath.dirname(path) for path in paths])

    def places(self, before: Read, plain: Read, folder: str) -> list[tuple[str, int]]:
        """The first line of each change, as the `plain` files count it. New imports are left out."""
        return [
            (relative(path, folder), _line_before(plain(path), old, first + 1))
            for path, old, new in self.changes(before)
            for first, removed, added in _hunks(old, new)
            if not path.endswith(HELPER)
            and (removed or not all(lines_of(new)[at - 1].startswith((b"import ", b"from ")) for at in added))
        ]

    def statements(self, before: Read) -> list[Statement]:
        """The lines of each Python statement that it changes or adds. With none, any line will do."""
        found = []
        for path, old, new in self.changes(before):
            if new and path.endswith(".py") and not path.endswith(HELPER):
                added = {line for _, _, lines in _hunks(old, new) for line in lines}
                spans = [span for span in _statement_spans(new) if added.intersection(span)]
                found += [(path, span[0], span[-1]) for span in spans] or [(path, 1, ANY_LINE)]
        return found[:: len(found) // MOST_STATEMENTS + 1]

    def removed_statements(self, before: Read) -> list[Statement]:
        """Those that it takes out, as the files were before. One that is only moved does not count."""
        found = []
        for path, old, new in self.changes(before):
            if old and new and path.endswith(".py"):
                lines, kept = lines_of(old), {line.strip() for line in lines_of(new)}
                gone = {at for at, line in enumerate(lines, 1) if line.strip() not in kept}
                found += [
                    (path, span[0], span[-1]) for span in _statement_spans(old) if gone.issuperset(span)
                ]
        return found[:: len(found) // MOST_STATEMENTS + 1]


def lines_of(text: bytes | None) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", text or b"")


def _hunks(old: bytes | None, new: bytes | None) -> Iterator[tuple[int, int, range]]:
    """How many old lines come before each, how many it takes out, and the numbers of its new ones."""
    matcher = difflib.SequenceMatcher(None, lines_of(old), lines_of(new))
    for kind, first, last, start, end in matcher.get_opcodes():
        if kind != "equal":
            yield first, last - first, range(start + 1, end + 1)


def _line_before(old: bytes | None, new: bytes | None, line: int) -> int:
    """The number that a line of the new text had in the old one."""
    return line + sum(removed - len(added) for _, removed, added in _hunks(old, new) if added.stop <= line)


def _statement_spans(text: bytes) -> Iterator[range]:
    """The lines of each statement. If it has a body, as a loop does, only its head counts."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError):  # the program's Python may be newer than ours
        return
    for node in (
        node for node in nodes if isinstance(node, ast.stmt) and not isinstance(node, _RUNS_NO_CODE)
    ):
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            last = node.body[0].lineno - 1 if hasattr(node, "body") else node.end_lineno
            yield range(first, max(last or 0, node.lineno) + 1)


def relative(path: str, folder: str) -> str:
    """A path within the folder is shortened. Both may be from a server with another system than ours."""
    path, folder = path.replace("\\", "/"), folder.replace("\\", "/").rstrip("/") + "/"
    return path.removeprefix(folder)
