"""What a report must say when the recording is not the one that was planned.

The program's processes store only a note's name and one detail. The words are put to them here.
"""

from __future__ import annotations

from typing import Sequence

from ..secrets import mask

TEXTS = {
    "no_steps": "No steps were found, so this is a time window. If the program was still starting, use "
    "--delay; to mark its steps, call whyidle.capture.step().",
    "pause_recorded": "One of the recorded steps holds a pause, such as a checkpoint, so it is far longer "
    "than a usual step.",
    "not_timed": "An earlier recording had slowed the process before these steps began, so their true time "
    "is not known. To skip the program's first phase, use --delay.",
    "threads_not_recorded": "The program runs on several threads, and this profiler records the ops of only "
    "one. Upgrade torch, or use --engine nsys.",
    "threads_not_recorded.block": "Another thread ran a model, and profile() records the ops of its own "
    "thread only. Use `whyidle run` without the block.",
    "own_profiler": "The program started a profiler of its own, so whyidle stopped recording. "
    "`whyidle report` reads that profiler's trace too.",
    "python_profiler": "The program runs a Python profiler, such as cProfile, and only one can. So the trace "
    "lacks Python frames. For those, run the program without its profiler.",
    "debugger": "The program stopped in a debugger, so whyidle stopped recording: its times would mean "
    "little.",
    "needs_nsys": "The program uses no framework with a profiler of its own. To record its GPU, use "
    "--engine nsys.",
    "gpu_not_started": "The program has not started a GPU, or its framework's devices. A profiler would "
    "start them, which can break a later fork or setting, so until the program does, whyidle only samples. "
    "If the model should be on the GPU, move it there. To profile torch on the CPU, set "
    "CUDA_VISIBLE_DEVICES=-1 for `whyidle run`.",
    "no_hooks": "whyidle cannot follow this version of {}, and may miss its steps. To mark them, call "
    "whyidle.capture.step().",
    "cut_short": "{}, so the recording ended early.",
    "partial_step": "{} before a whole step was recorded, so this is part of one.",
    "capture_failed": "{}",
    "no_nvtx": "The program's Python has neither the nvtx package nor a CUDA build of torch, so the trace "
    "has no steps, ranges or Python frames. Run `pip install nvtx` there.",
    "cuda_graphs_off": "XLA turns its CUDA graphs off while it is profiled. So in compiled code the trace "
    "can show a launch for each kernel, and gaps between them, that the program does not have without the "
    "profiler. XLA_FLAGS=--xla_enable_command_buffers_during_profiling=true keeps the graphs on, but XLA "
    "calls that experimental: profiling them has corrupted memory.",
    "device_events_missing": "The program used a GPU, and its side was not recorded.",
    "device_events_missing.no_cupti": "This build of torch cannot record GPU kernels (it has no CUPTI), so "
    "the trace has the host's side only. Install Nsight Systems and use --engine nsys, or upgrade torch (on "
    "Windows, to 2.7 or later).",
    "short_program": "The program ended before its steps were timed and profiled. Let it run longer, leave "
    "out --stop, or use --warmup 0.",
    "short_program.no_steps": "The program ended soon, and made no steps. To profile it anyway, add "
    "--seconds 10.",
    "sampled": "No profiler ran, so this trace has only Python stacks, sampled up to 50 times a second.",
    "attached": "whyidle sampled this job's Python stacks from outside for {}. It saw no kernels, ops or "
    "steps, and nothing that the job does at other times. For those, record it with `whyidle run`.",
    "other_ranks": "Several processes of this job run a model. This report is about process {}. To see "
    "another one, attach to it. A GPU that only waits for another rank counts as in use.",
    "source_edited": "{} changed after the job started. The line numbers are those of the code that runs, "
    "and the lines' text is left out.",
}


def in_words(note: Sequence[str]) -> dict[str, str]:
    """Return the note as capture.json has it. Its code is its name up to the first dot."""
    name, detail = note
    return {"code": name.partition(".")[0], "message": TEXTS[name].format(mask(detail))}
