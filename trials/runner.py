"""Starts the user's command for a trial, here or on a server."""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from whyidle.analyze import Report, analyze
from whyidle.analyze.readers.capture import MANIFEST
from whyidle.analyze.results import Finding
from whyidle.capture.errors import CaptureError
from whyidle.capture.launcher import trial
from whyidle.capture.options import Options
from whyidle.capture.remote import client
from whyidle.capture.sandbox.opening import Opened
from whyidle.capture.trials.plan import RESULT, Plan
from whyidle.trials.edits import Edit
from whyidle.trials.runs import TimedRun

# A recording watches this many times as long as a run is timed, so that it sees the pauses that one would.
WATCH_TIMES = 2
NO_STEPS = (
    "no steps were found, so there is nothing to time. `whyidle try` needs a Python program with a loop. "
    "To mark its steps, call whyidle.capture.step()."
)


@dataclass
class Diagnosis:
    report: Report
    source: str  # the kind of step
    seconds: float  # that the recording took


@dataclass
class Runner:
    opened: Opened
    seconds: float  # for which to time each run
    host: str | None = None
    ssh_dir: str | None = None
    ssh_setup: str | None = None
    refusals: list[str] = field(default_factory=list)  # what the sandbox refused to runs that went on anyway

    def __post_init__(self) -> None:
        self._sandbox = self.opened.required()
        self.folder = self._sandbox.project
        # A run in a private copy sees the files below this.
        self._tree = self._sandbox.tree.replace("\\", "/")
        self._files: dict[str, tuple[str, bytes | None]] = {}

    def open(self, path: str) -> tuple[str, bytes | None]:
        """A file's real path on the program's machine, and its content when it was first read."""
        if path not in self._files:
            found = self.opened.look_up(file=path.removeprefix(self._tree))
            self._files[path] = self._files.setdefault(found["path"], (found["path"], found["content"]))
        return self._files[path]

    def read(self, path: str) -> bytes | None:
        return self.open(path)[1]

    def time(self, edit: Edit, plan: Plan) -> TimedRun:
        with self._new_folder() as folder:
            return self._run(edit, Path(folder), Options(trial=plan._asdict()))

    def diagnose(self, edit: Edit, plan: Plan) -> Diagnosis:
        with self._new_folder() as name:
            folder = Path(name)
            run = self._run(
                edit, folder, Options(stop=True, watch=WATCH_TIMES * self.seconds, trial=plan._asdict())
            )
            if run.error:
                raise CaptureError(f"the program failed while it was recorded: {run.error}")
            manifest = folder / MANIFEST
            traces = json.loads(manifest.read_bytes())["traces"] if manifest.exists() else []
            report = analyze(folder) if traces else None
            if not (report and report.run and report.run.mean_step_ns and traces[0]["step_source"] != "time"):
                raise CaptureError("\n".join([NO_STEPS, *run.refusals]))
            findings = msgspec.json.encode(report.findings).replace(
                msgspec.json.encode(self._tree)[1:-1], b""
            )
            report.findings = msgspec.json.decode(findings, type=list[Finding])
            return Diagnosis(report, traces[0]["step_source"], run.seconds)

    def _new_folder(self) -> tempfile.TemporaryDirectory[str]:
        here = self._sandbox.scratch if self.host is None else None
        return tempfile.TemporaryDirectory(prefix="whyidle-", dir=here)

    def _run(self, edit: Edit, folder: Path, options: Options) -> TimedRun:
        options = options._replace(
            sandbox=self._sandbox._replace(variant=edit.variant)._asdict(),
            files={
                path: None if text is None else text.decode("latin-1") for path, text in edit.files.items()
            },
            variables=edit.variables,
        )
        if self.host is None:
            code = trial.run(edit.command, folder, options)
        else:
            code = client.record(self.host, edit.command, folder, options, self.ssh_dir, self.ssh_setup)
        if code == trial.INTERRUPTED:
            raise KeyboardInterrupt
        run = msgspec.convert(json.loads((folder / RESULT).read_bytes()), TimedRun)
        (folder / RESULT).unlink()  # the rest is a capture
        if run.error and run.refusals:
            run.error = " ".join([run.error.rstrip(".") + ".", *run.refusals])
        elif not self.refusals:
            self.refusals = run.refusals
        return run
