"""Starts the user's command for a trial, here or on a server."""

import dataclasses
import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from whyidle.analyze import Report, analyze
from whyidle.analyze.readers.capture import MANIFEST
from whyidle.analyze.results import Finding
from whyidle.analyze.trials.runs import Effect, Run
from whyidle.capture.errors import CaptureError
from whyidle.capture.launcher import trial
from whyidle.capture.options import Options
from whyidle.capture.remote import client
from whyidle.capture.sandbox.settings import Sandbox
from whyidle.capture.trials.plan import RESULT, Plan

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
    command: tuple[str, ...]
    seconds: float  # for which to time each run
    sandbox: Sandbox
    host: str | None = None
    ssh_dir: str | None = None
    ssh_setup: str | None = None
    refusals: list[str] = field(default_factory=list)  # what the sandbox refused to runs that went on anyway

    def time(self, plan: Plan) -> Run:
        with self._new_folder() as folder:
            return self._run(Path(folder), Options(trial=plan._asdict()))

    def diagnose(self, plan: Plan) -> Diagnosis:
        with self._new_folder() as name:
            folder = Path(name)
            run = self._run(
                folder, Options(stop=True, watch=WATCH_TIMES * self.seconds, trial=plan._asdict())
            )
            if run.error:
                raise CaptureError(f"the program failed while it was recorded: {run.error}")
            manifest = folder / MANIFEST
            traces = json.loads(manifest.read_bytes())["traces"] if manifest.exists() else []
            report = analyze(folder) if traces else None
            if not (report and report.run and report.run.mean_step_ns and traces[0]["step_source"] != "time"):
                raise CaptureError("\n".join([NO_STEPS, *run.refusals]))
            return Diagnosis(self._with_real_paths(report), traces[0]["step_source"], run.seconds)

    def _new_folder(self) -> tempfile.TemporaryDirectory[str]:
        here = self.sandbox.scratch if self.host is None else None
        return tempfile.TemporaryDirectory(prefix="whyidle-", dir=here)

    def _with_real_paths(self, report: Report) -> Report:
        """A run in a private copy has seen the user's files at other paths."""
        tree = msgspec.json.encode(self.sandbox.tree).strip(b'"')
        if tree not in (as_seen := msgspec.json.encode(report.findings)):
            return report
        findings = msgspec.json.decode(as_seen.replace(tree, b""), type=list[Finding])
        return dataclasses.replace(report, findings=findings)

    def _run(self, folder: Path, options: Options) -> Run:
        options = options._replace(sandbox=self.sandbox._asdict())
        if self.host is None:
            code = trial.run(self.command, folder, options)
        else:
            code = client.record(self.host, self.command, folder, options, self.ssh_dir, self.ssh_setup)
        if code == trial.INTERRUPTED:
            raise KeyboardInterrupt
        result = json.loads((folder / RESULT).read_bytes())
        (folder / RESULT).unlink()  # the rest is a capture
        result.pop("is_whole", None)
        run = Run(**{**result, "effects": [Effect(**each) for each in result.get("effects", [])]})
        if run.error and run.refusals:
            run.error = " ".join([run.error.rstrip(".") + ".", *run.refusals])
        elif not self.refusals:
            self.refusals = run.refusals
        return run
