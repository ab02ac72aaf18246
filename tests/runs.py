"""Made-up programs on a made-up clock, which the recorder's own code turns into a capture."""

import gzip
import json
import os

from tests.capture.simulated import MS, stack
from whyidle.analyze import whole_run
from whyidle.analyze.events import labels
from whyidle.analyze.readers import samples_file
from whyidle.analyze.storage.database import Database
from whyidle.capture.in_process.whole_run.run import RunLog
from whyidle.capture.in_process.whole_run.sampler import ThreadSample

LIB, STD = "/env/site-packages", os.path.dirname(os.__file__)
MAIN = "train.py:<module>:30"
LOOP = "train.py:train_and_evaluate"
STEP = stack(MAIN, f"{LOOP}:12", "train.py:forward:5")
SAVE = stack(MAIN, f"{LOOP}:15", "train.py:save_checkpoint:8", f"{LIB}/torch/serialization.py:save:9")
VALIDATE = stack(MAIN, f"{LOOP}:14", "train.py:validate:20", "train.py:forward:5")
ROLLOUT = stack(MAIN, f"{LOOP}:11", "env.py:simulate:3")
LOAD = stack(MAIN, f"{LOOP}:10", f"{LIB}/torch/utils/data/dataloader.py:__next__:1")
IMPORT = stack("train.py:<module>:1", "<frozen importlib._bootstrap>:_find_and_load:1")
ACCEPT = stack(MAIN, f"{STD}/socketserver.py:serve_forever:1", f"{STD}/selectors.py:select:1")


class Program:
    def __init__(self, source="optimizer", sample_every=7 * MS):
        self.now, self.source, self._sample_every = 0, source, sample_every
        self.run = RunLog(lambda: self.now)
        self.other_threads = []

    def spend(self, ms, where):
        end = self.now + round(ms * MS)
        while (due := (self.now // self._sample_every + 1) * self._sample_every) <= end:
            self.now = due
            self.run.add_sample([ThreadSample(self.run.step_thread, where, False), *self.other_threads])
        self.now = end

    def steps(self, count, ms=10, where=STEP):
        for _ in range(count):
            self.spend(ms, where)
            self.run.end_step(lambda: stack(MAIN, f"{LOOP}:13"))

    def profiled(self, count, ms, where=STEP):
        self.run.set_profiling(True)
        self.steps(count, ms, where)
        self.run.set_profiling(False)

    def write_samples(self, file, complete=True):
        samples = self.run.describe(complete, with_text=False) | {"step_source": self.source}
        file.write_bytes(gzip.compress(json.dumps(samples).encode(), compresslevel=1))
        return file

    def write_capture(self, folder, sim, step_ms, made=None, threads=None, **machine):
        """`sim` is the trace of some of its steps."""
        folder.mkdir(exist_ok=True)
        sim.save(folder / "trace.json")
        trace = {
            "file": "trace.json",
            "samples": self.write_samples(folder / "run-1.samples.gz").name,
            "run": self.run.summary(complete=True),
            "unprofiled_step_ns": [round(step_ms * MS)],
            "threads": threads,
            "machine": machine,
        }
        description = {"version": 3, "engine": "torch", "traces": [trace], "made": made}
        (folder / "capture.json").write_text(json.dumps(description))
        return folder

    def write_samples_alone(self, folder):
        """The capture of a run in which no profiler ran."""
        name = self.write_samples(folder / "run-1.samples.gz").name
        trace = {"file": name, "samples": name, "run": self.run.summary(complete=True)}
        (folder / "capture.json").write_text(
            json.dumps({"version": 3, "engine": "samples", "traces": [trace]})
        )
        return folder

    def judged(self, folder, complete=True, true_step_ns=None, on_gpu=False, has_ranks=False):
        """The analysis's account of the run, with no trace."""
        db = Database(threads=1)
        try:
            samples_file.load(db, self.write_samples(folder / "samples", complete), is_whole_run=True)
            labels.make(db)
            run, _, self.lines, _ = whole_run.read(db, true_step_ns, on_gpu, has_ranks)
        finally:
            db.close()
        assert sum(part.ns for part in run.parts) == run.facts.duration_ns == self.now
        assert all(part.ns > 0 for part in run.parts)
        return run
