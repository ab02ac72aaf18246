"""Samples a job that is already running, and writes that as a capture."""

import bisect
from collections import defaultdict
from pathlib import Path
from typing import Any

from whyidle.capture.attach import choice, py_spy
from whyidle.capture.attach.job import Job
from whyidle.capture.attach.py_spy import Thread
from whyidle.capture.attach.source import Source
from whyidle.capture.errors import CaptureError
from whyidle.capture.folder import files, machine, made, smi
from whyidle.capture.folder.description import DESCRIPTION, FORMAT, VERSION
from whyidle.capture.folder.notes import in_words
from whyidle.capture.in_process import helper
from whyidle.capture.in_process.whole_run.run import RunLog
from whyidle.capture.in_process.whole_run.sampler import ThreadSample
from whyidle.capture.messages import Note, some_of

# py-spy holds all that it sees in memory, so a long recording, or one of many processes, is sampled less.
MOST_RATE, MOST_SAMPLES, MOST_STACKS = 50, 1000, 16_000
SHORTEST_NS = 1_000_000_000


def record(pid: int, seconds: int, folder: Path, scratch: Path, with_text: bool) -> None:
    job = Job(pid)
    host = machine.host_facts(pid)
    gpus = smi.Gpus([process.pid for process in job.processes()], job.has_opened_gpu())

    def look() -> None:
        job.look()
        gpus.sample()

    rate = max(min(MOST_RATE, min(MOST_SAMPLES, MOST_STACKS // len(job.processes())) // seconds), 1)
    threads = py_spy.record(pid, seconds, rate, scratch / "py-spy.json", look)
    feeding, other_ranks = choice.feeding_thread(threads)
    if feeding is None or feeding.lifetime_ns < min(SHORTEST_NS, seconds * 10**9 / 2):
        raise CaptureError(
            f"process {pid} ended, or the sampling was stopped, before there was a second of it to judge. "
            "To see all of a short job, start it with `whyidle run`."
        )
    source = Source(feeding.pid, job.started, choice.script_of(feeding))
    own = [each for each in threads if feeding.pid in (each.pid, *each.ancestors)]
    samples = _Samples(job, source, own, 10**9 // rate, with_text).write(folder, feeding)

    notes = [Note("attached", f"{feeding.lifetime_ns / 1e9:,.1f} s")]
    if other_ranks:
        others = some_of(list(map(str, other_ranks)))
        notes.append(Note("other_ranks", f"{feeding.pid}, and not about {others}"))
    if source.edited and with_text:
        notes.append(Note("source_edited", some_of(sorted(source.edited))))
    in_use = gpus.used_by(feeding.pid, job.environment[feeding.pid])
    trace = {"file": samples, "samples": samples, "sampled": True, "stacks": True, "step_source": "time"}
    description = {
        "format": FORMAT,
        "version": VERSION,
        "engine": "samples",
        "made": made.now(),
        "machine": host | machine.settings(job.environment[feeding.pid]) | gpus.facts(in_use),
        "traces": [trace | {"rank": 0, "modules": source.modules()}],
        "helpers": files.HELPERS if (folder / files.HELPERS).exists() else None,
        "gpu_samples": gpus.samples(in_use) if gpus.are_in_use else [],
        "other_gpu_processes": gpus.others(in_use),
        "notes": [in_words(note) for note in notes],
    }
    files.write_json(folder / DESCRIPTION, description, indent=1)


class _Samples:
    def __init__(
        self, job: Job, source: Source, threads: list[Thread], every_ns: int, with_text: bool
    ) -> None:
        self._job, self._source, self._every_ns, self._with_text = job, source, every_ns, with_text
        self._by_process: dict[int, list[Thread]] = defaultdict(list)
        for thread in threads:
            self._by_process[thread.pid].append(thread)

    def write(self, folder: Path, feeding: Thread) -> str:
        """Returns the name of the main process's file."""
        name, pid = files.SAMPLES.format(feeding.pid), feeding.pid
        known = {"pid": pid, "step_thread": feeding.id, "readings": self._job.readings[pid]}
        files.write_samples(folder / name, self._of_process(pid, feeding.id) | known)
        helpers = [
            self._of_process(pid, None, helper.MOST_FRAMES)
            | {"pid": pid, "ancestors": threads[0].ancestors, "cores": self._job.cores.get(pid, [])}
            for pid, threads in self._by_process.items()
            if pid != feeding.pid
        ]
        if helpers:
            files.write_samples(folder / files.HELPERS, *helpers[: helper.MOST_FILES])
        return name

    def _of_process(self, pid: int, feeding: int | None, most_frames: int | None = None) -> dict[str, Any]:
        """py-spy samples at random moments. Here each thread's latest stack is read at even ones."""
        threads = self._by_process[pid]
        main = next(filter(choice.is_main, threads), None)
        start, end = min(each.stacks[0][0] for each in threads), max(each.end_ns for each in threads)
        clock = [start]
        run = RunLog(lambda: clock[0], most_frames)
        run.step_thread = feeding
        for clock[0] in range(start + self._every_ns, end + 1, self._every_ns):
            states = []
            for thread in threads:
                changes = bisect.bisect_right(thread.stacks, clock[0], key=lambda change: change[0])
                if changes and clock[0] <= thread.end_ns and (frames := thread.stacks[changes - 1][1]):
                    use = self._job.use_of_core(pid, clock[0]) if thread is main else (False, None)
                    states.append(ThreadSample(thread.id, self._source.stack_of(frames), *use))
            run.add_sample(states)
        return run.describe(False, self._with_text)
