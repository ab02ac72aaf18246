"""A made-up clock, GPU and profiler, on which the recorder is tested."""

from whyidle.capture.functions import Function
from whyidle.capture.in_process.recorder import Recorder
from whyidle.capture.in_process.whole_run.run import RunLog
from whyidle.capture.options import Options

MS, SECOND = 10**6, 10**9
_functions = {}


def stack(*frames):
    """Frames are written `path:function:line`, outermost first."""
    found = []
    for frame in frames:
        path, name, line = frame.rsplit(":", 2)
        code = stack.__code__.replace(co_filename=path, co_name=name, co_qualname=name, co_firstlineno=1)
        found.append((_functions.setdefault((path, name), Function(code)), int(line)))
    return tuple(found)


class Tracer:
    """Logs what the recorder asks for. It also stands for the profiler, the framework and the other ranks."""

    def __init__(self, program):
        self.program, self.log, self.saved = program, [], []
        self.running, self.rank, self.limit, self.reachable = False, False, None, True
        self.profiler = self.framework = self.ranks = self
        self.would_start = self.unused = self.gpu = False
        self.true_steps, self.steps, self.progress = [], 0, lambda: None

    def prepare(self, source):
        assert not self.running
        self.running, self.steps = True, 0
        self.log.append(("prepare", self.program.steps))
        self.program.run.set_profiling(True)

    def start(self):
        self.log.append(("start", self.program.steps))

    def is_running(self):
        return self.running

    def begin_step(self):
        assert self.running

    def end_step(self):
        self.steps += 1

    def discard(self):
        if self.running:
            self.log.append(("discard", self.program.steps))
            self._stop()

    def save(self, notes):
        assert self.running
        self.wait_for_gpu()
        self.log.append(("save", self.program.steps))
        self.saved.append((self.steps, [note.name for note in notes]))
        self._stop()

    def _stop(self):
        self.running = False
        self.program.run.set_profiling(False)

    def set_true_steps(self, steps):
        self.true_steps = steps

    def wait_for_gpu(self):
        return self.program.run.wait_for_gpu(self.program.synchronize)

    def cpu_time(self):
        return self.program.cpu

    def limit_reached(self):
        return self.limit if self.running else None

    def is_rank(self):
        return self.rank

    def is_within_reach(self):
        return self.reachable

    def can_record(self):
        return True

    def would_start_gpu(self):
        return self.would_start

    def gpu_is_unused(self):
        return self.unused or self.would_start

    def agree(self, source, own):
        return own

    def any_has_watched(self, has_watched):
        return has_watched

    def has_gpu(self):
        return self.gpu

    def gpu_progress(self):
        return self.progress()


class Program:
    def __init__(self, **options):
        self.now = self.cpu = self.gpu_free_at = self.steps = 0
        self.may_start = True
        self.run, self.tracer = RunLog(lambda: self.now), Tracer(self)
        self.recorder = Recorder(Options(**options), self.run, lambda: self.may_start, self.tracer)

    def work(self, ns):
        self.now += ns
        self.cpu += ns

    def launch(self, ns):
        self.gpu_free_at = max(self.gpu_free_at, self.now) + ns

    def synchronize(self):
        self.now = max(self.now, self.gpu_free_at)

    def step(self, ns=0, source="optimizer", lead="a"):
        self.work(ns)
        self.steps += 1
        self.recorder.on_step(source, lead, *self.run.end_step(tuple))

    def idle(self, ns):
        """No step comes, and the recorder gets its turns."""
        for _ in range(ns // (100 * MS)):
            self.now += 100 * MS
            self.recorder.take_turn()

    def until(self, state, ns, **step):
        for _ in range(100_000):
            if self.recorder.state is state:
                return
            self.step(ns, **step)
        raise AssertionError(f"stuck in {self.recorder.state}")

    def true_step(self):
        return sum(self.tracer.true_steps) / len(self.tracer.true_steps)
