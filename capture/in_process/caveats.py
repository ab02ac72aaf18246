"""What a report must say when the recording is not the one that was planned."""

from __future__ import annotations

from ..messages import note

NO_STEPS = note(
    "no_steps",
    "No steps were found, so this is a time window. If the program was still starting, use --delay; "
    "to mark its steps, call whyidle.capture.step().",
)
PAUSE_RECORDED = note(
    "pause_recorded",
    "One of the recorded steps holds a pause, such as a checkpoint, so it is far longer than a usual step.",
)
NOT_TIMED = note(
    "not_timed",
    "An earlier recording had slowed the process before these steps began, so their true time is not known. "
    "To skip the program's first phase, use --delay.",
)
ONE_THREAD = note(
    "threads_not_recorded",
    "The program runs on several threads, and this profiler records the ops of only one. "
    "Upgrade torch, or use --engine nsys.",
)
BLOCK_THREAD = note(
    "threads_not_recorded",
    "Another thread ran a model, and profile() records the ops of its own thread only. "
    "Use `whyidle run` without the block.",
)
OWN_PROFILER = note(
    "own_profiler",
    "The program started a profiler of its own, so whyidle stopped recording. "
    "`whyidle report` reads that profiler's trace too.",
)
PYTHON_PROFILER = note(
    "python_profiler",
    "The program runs a Python profiler, such as cProfile, and only one can. So the trace lacks Python "
    "frames. For those, run the program without its profiler.",
)
DEBUGGER = note(
    "debugger",
    "The program stopped in a debugger, so whyidle stopped recording: its times would mean little.",
)
NEEDS_NSYS = note(
    "needs_nsys",
    "The program uses no framework with a profiler of its own. To record its GPU, use --engine nsys.",
)
GPU_NOT_STARTED = note(
    "gpu_not_started",
    "The program has not started a GPU, or its framework's devices. A profiler would start them, which can "
    "break a later fork or setting, so until the program does, whyidle only samples. If the model should be "
    "on the GPU, move it there. To profile torch on the CPU, set CUDA_VISIBLE_DEVICES=-1 for `whyidle run`.",
)


def no_hooks(module: str, error: BaseException) -> dict[str, str]:
    return note(
        "no_hooks",
        f"whyidle cannot follow this version of {module} ({type(error).__name__}: {error}), and may miss "
        "its steps. To mark them, call whyidle.capture.step().",
    )


def cut_short(why: str) -> dict[str, str]:
    return note("cut_short", f"{why}, so the recording ended early.")


def partial_step(why: str) -> dict[str, str]:
    return note("partial_step", f"{why} before a whole step was recorded, so this is part of one.")
