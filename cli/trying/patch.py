"""The kept fixes as one diff."""

import ast
import posixpath

from whyidle.analyze.trials.runs import Run
from whyidle.capture.trials.edits import CannotEdit, Sources, relative
from whyidle.capture.trials.fixes.fix import Fix


class Patch:
    def __init__(self) -> None:
        self._sources = Sources()
        self._ran_in = ""

    def add(self, fix: Fix, run: Run, framework: str | None) -> list[str]:
        """Returns each `file:line` that it edits. A fix goes in whole or not at all."""
        if framework in fix.code_for:  # the edits are torch's
            return []
        self._sources.add(run.sources)
        self._ran_in, files = run.folder, self._sources.files
        before = {path: len(source.changes) for path, source in files.items()}
        try:
            fix.edit(self._sources, run.effects[-1].sites)
            for source in files.values():
                ast.parse(source.edited())
        except (CannotEdit, SyntaxError):
            for path, source in files.items():
                del source.changes[before[path] :]
        places = (
            f"{relative(path, run.folder)}:{source.line_at(start)}"
            for path, source in sorted(files.items())
            for start, _, new in source.changes[before[path] :]
            if not new.startswith("import ")
        )
        return list(dict.fromkeys(places))

    def folder(self) -> str | None:
        """Where to apply it, if not in the program's working folder. git takes no path that leads out."""
        edited = [path.replace("\\", "/") for path, source in self._sources.files.items() if source.changes]
        if all(relative(path, self._ran_in) != path for path in edited):
            return None
        return posixpath.commonpath([posixpath.dirname(path) for path in edited])

    def diff(self) -> bytes:
        return self._sources.diff(self.folder() or self._ran_in)
