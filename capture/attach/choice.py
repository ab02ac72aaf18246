"""Chooses the thread that a report is about. No steps are seen from outside, so this goes by its frames."""

import re
from collections import Counter

from whyidle.capture.attach.py_spy import Frame, Thread

# These frames are in a thread that feeds the GPU, and never in a launcher such as torchrun.
_FRAMEWORK = re.compile(
    r"/(torch/(nn/|optim/|autograd/|_tensor\.py|utils/data/dataloader\.py)"
    r"|jax/_src/|(tf_)?keras/|tensorflow/python/)"
)


def feeding_thread(threads: list[Thread]) -> tuple[Thread | None, list[int]]:
    """The thread that feeds the GPU, and the ids of the other processes that run a model."""
    times: Counter[int] = Counter()
    for number, thread in enumerate(threads):
        ends = [ns for ns, _ in thread.stacks[1:]] + [thread.end_ns]
        for (start, stack), end in zip(thread.stacks, ends, strict=True):
            if _feeds(stack):
                times[number] += end - start
    feeding = [threads[number] for number, _ in times.most_common()]
    likely = feeding or threads
    if not likely:
        return None, []
    pid = min(likely, key=lambda each: (len(each.ancestors), each.pid)).pid
    # A server may start a thread for each request, and one of those says little.
    longest = max(each.lifetime_ns for each in threads if each.pid == pid)
    in_order = [*feeding, *filter(is_main, threads), *threads]
    chosen = next(each for each in in_order if each.pid == pid and 2 * each.lifetime_ns >= longest)
    return chosen, sorted({each.pid for each in feeding} - {pid})


def _feeds(stack: tuple[Frame, ...]) -> bool:
    """A loader's workers run the framework's code too."""
    in_worker = any(frame.function == "_worker_loop" for frame in stack)
    # A forked process's stack begins with its parent's.
    starts = [at for at, frame in enumerate(stack) if frame.function.endswith("_bootstrap")]
    own = stack[max(starts, default=0) :]
    return not in_worker and any(_FRAMEWORK.search(frame.file.replace("\\", "/")) for frame in own)


def is_main(thread: Thread) -> bool:
    return any(
        stack[0].function in ("<module>", "_run_module_as_main") for _, stack in thread.stacks if stack
    )


def script_of(thread: Thread) -> str:
    frames = (frame for _, stack in thread.stacks for frame in stack)
    return next((frame.file for frame in frames if frame.function == "<module>" and frame.file[0] != "<"), "")
