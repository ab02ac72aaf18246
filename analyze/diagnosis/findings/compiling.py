"""Compiling or tuning that does not end with the first steps, and a compiled model that is in many pieces."""

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate, KnownFault, rate, waits
from whyidle.analyze.replay.edit import Edit

COMPILES = (
    r"^(_compile\.compile_inner|entire_frame_compile|Xla\w*Compile|tf\.function-graph_building)"
    r"|convert_frame\.py.*: _compile$|triton.compiler.*: compile$"
    r"|: (_create_concrete_function|backend_compile\w*)$"
)
TRITON_TUNES = r"autotuner\.py.*: _bench$"
# One step that compiles may be the last of the start-up. It recurs if this many do, and a third of all.
RECURRING_STEPS = 2
# A model in fewer pieces than this loses little at its breaks.
MANY_GRAPHS = 4


def repeated_first_time_work(evidence: Evidence) -> Candidate | None:
    if not evidence.matters("warmup"):
        return None

    def recurring(query: str, **parameters: object) -> int:
        [(times, steps)] = evidence.db.ask(f"diagnosis/findings/compiling.{query}", **parameters).fetchall()
        return int(times) if steps >= max(RECURRING_STEPS, (evidence.window.steps or 0) / 3) else 0

    edit = Edit.without("warmup")
    if times := recurring("tuned_convolutions"):
        id, doing = "autotuning", "cuDNN times its algorithms for a convolution of a new shape"
        fixes = ["no_cudnn_benchmark", "pad_shapes"]
        trials = evidence.db.columns("diagnosis/findings/compiling.tuning_activities")
        edit = Edit(host={"warmup": 0}, activities=~evidence.for_activities(trials)["is_trial"])
    elif times := recurring("recurring", pattern=TRITON_TUNES):
        id, doing = "autotuning", "Triton tunes a kernel for a new size"
        fixes = ["pad_shapes", "fewer_tuning_keys"]
    elif times := recurring("recurring", pattern=COMPILES):
        id, doing = "recompiling", "the program compiles again"
        fixes = ["compile_once", "pad_shapes"]
    else:
        return None
    opening = doing.replace("the program", "The program")  # the others begin with a name
    return KnownFault(
        id,
        f"{id.capitalize()}, step after step",
        f"{opening} {rate(evidence, times, 'time')}, and that has not stopped after the first steps. "
        f"{waits(evidence, evidence.losses['warmup'])} on it.",
        fixes,
        evidence.idle_in("warmup"),
        edit,
        "If it happened only once.",
        "warmup",
        f"{doing} {rate(evidence, times, 'time')}",
    )


def graph_breaks(evidence: Evidence) -> Candidate | None:
    if "compiled" not in evidence.audiences or not evidence.worthwhile(evidence.losses["dispatch"]):
        return None
    stacks = evidence.stacks
    regions = stacks.named("Torch-Compiled Region")
    # After a break, compiled code resumes in a region within the first.
    resumed = regions & stacks.of_caller(stacks.under(regions))
    if evidence.calls(resumed) < MANY_GRAPHS * (evidence.window.steps or 1):
        return None
    is_backward = stacks.of("backward") & stacks.named(".*CompiledFunctionBackward$")
    is_work = stacks.of("api") | stacks.named("aten::|triton_")
    # What each piece costs besides its ops: its guards, its wrappers and its node in the backward pass.
    between = stacks.under(regions | is_backward) & ~stacks.under(is_work)
    edit = Edit(segments=~(between[evidence.foreground.stack] & evidence.segments_of("dispatch")))
    return KnownFault(
        "graph_breaks",
        "Graph breaks cut the compiled model into pieces",
        "The compiler had to break the model up, so it is entered again "
        f"{rate(evidence, evidence.calls(resumed), 'time')}. Each piece has a fixed cost on the CPU, and "
        "nothing is fused across a break.",
        ["no_graph_breaks"],
        evidence.host_time_in(between & stacks.under(resumed)),
        edit,
        "If the model were one graph with the same kernels.",
        "dispatch",
        "graph breaks cut the compiled model into many small pieces",
    )
