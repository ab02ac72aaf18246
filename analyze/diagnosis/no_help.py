"""The usual remedies that would gain this program nothing."""

from whyidle.analyze.diagnosis.loop import Loop
from whyidle.analyze.replay.what_if import SCENARIOS
from whyidle.analyze.results.wording import percent

# A change that gains less than this is not worth its trouble.
NO_HELP_SHARE = 0.1


def sentences(loop: Loop, label: str) -> list[str]:
    evidence = loop.steps
    if label in ("no_gpu_activity", "inconclusive", "warmup") or not _sees_enough(loop):
        return []

    def at_most(saving_ns: float) -> str:
        return f"at most {percent(max(evidence.of_loop(saving_ns), 0.01), 1)}"

    def is_small(saving_ns: float) -> bool:
        return evidence.of_loop(saving_ns) < NO_HELP_SHARE

    found = []
    # The profiler makes any GPU look underused, so this must hold with the least host work there may be.
    if not evidence.profiler_may_explain_idle and is_small(evidence.what_if["gpu_2x"].saving_ns):
        lightest = evidence.lightest
        share = lightest.saving(SCENARIOS["gpu_2x"].edit) / max(lightest.duration_ns, 1)
        if is_small(saving := share * evidence.duration_ns):
            found.append(
                f"The CPU is close behind: kernels twice as fast would gain {at_most(saving)}."
                if label == "gpu_bound"
                else f"Kernels twice as fast would gain {at_most(saving)}, so TF32, mixed precision or a "
                "newer GPU will not help."
            )
    # A pause may be the CPU's work, or the loader's, from end to end.
    paused = evidence.loop_ns - evidence.duration_ns
    faster_cpu, faster_input = (
        evidence.what_if[name].saving_ns + paused for name in ("host_2x", "no_input_wait")
    )
    # Unless the trace shows what its other code is, that may be data loading too.
    other_code = evidence.idle_in("host_code")
    unnamed = evidence.losses["host_code"] * (
        1 - other_code.share(lambda label: label.kind in ("python", "op"))
    )
    marks_loading = evidence.spans.has("input")
    loading = faster_input + (unnamed if marks_loading else evidence.losses["host_code"])
    if is_small(faster_cpu):
        code = "faster Python" if "python" in evidence.audiences else "faster CPU code"
        remedies = f"more loader workers or {code}" if is_small(loading) else code
        found.append(f"A CPU twice as fast would gain {at_most(faster_cpu)}, so {remedies} will not help.")
    elif marks_loading and not evidence.worthwhile(loading):
        found.append(f"Faster data loading would gain {at_most(loading)}.")
    return found


def _sees_enough(loop: Loop) -> bool:
    """Nothing can be ruled out for time of which the trace has no record."""
    evidence = loop.steps
    has_place = evidence.idle_in("host_code").common_path
    unrecorded = evidence.idle["host_code"][-1] if has_place else evidence.losses["host_code"]
    unprofiled = sum(pause.ns for pause in loop.pauses if pause.may_use_gpu)
    is_blind = evidence.of_loop(unrecorded + evidence.losses["unknown"] + unprofiled) >= NO_HELP_SHARE
    return not (is_blind or evidence.replay_is_rough or loop.has_late_ranks)
