"""Starts the user's command for a trial, here or on a server."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from whyidle.analyze import Report, analyze
from whyidle.analyze.readers.capture import MANIFEST
from whyidle.analyze.trials.runs import Effect, Run
from whyidle.capture.errors import CaptureError
from whyidle.capture.launcher import trial
from whyidle.capture.options import Options
from whyidle.capture.remote import client
from whyidle.capture.trials.plan import RESULT, Plan

# A recording watches this many times as long as a run is timed, so that it sees the pauses that one would.
WATCH_TIMES = 2


@dataclass
class Diagnosis:
    report: Report
    source: str  # the kind of step
    seconds: float  # that the recording took


@dataclass
class Runner:
    command: tuple[str, ...]
    seconds: float  # for which to time each run
    host: str | None = None
    ssh_dir: str | None = None
    ssh_setup: str | None = None

    def time(self, plan: Plan) -> Run:
        with tempfile.TemporaryDirectory(prefix="whyidle-") as folder:
            return self._run(Path(folder), Options(trial=plan._asdict()))

    def diagnose(self, plan: Plan) -> Diagnosis:
        with tempfile.TemporaryDirectory(prefix="whyidle-") as name:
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
                raise CaptureError(
                    "no steps were found, so there is nothing to time. `whyidle try` needs a Python program "
                    "with a loop. To mark its steps, call whyidle.capture.step()."
                )
            return Diagnosis(report, traces[0]["step_source"], run.seconds)

    def _run(self, folder: Path, options: Options) -> Run:
        if self.host is None:
            code = trial.run(self.command, folder, options)
        else:
            code = client.record(self.host, self.command, folder, options, self.ssh_dir, self.ssh_setup)
        if code == trial.INTERRUPTED:
            raise KeyboardInterrupt
        result = json.loads((folder / RESULT).read_bytes())
        (folder / RESULT).unlink()  # the rest is a capture
        result.pop("is_whole", None)
        return Run(**{**result, "effects": [Effect(**each) for each in result.get("effects", [])]})
