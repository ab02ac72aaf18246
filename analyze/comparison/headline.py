"""The answer of a comparison: which run is slower, by how much, and why."""

from whyidle.analyze.comparison import basis
from whyidle.analyze.comparison.blame import Blame
from whyidle.analyze.comparison.results import Comparison
from whyidle.analyze.comparison.run import ComparedRun
from whyidle.analyze.results.parts import COMPARED_PARTS
from whyidle.analyze.results.wording import brief, change_of_speed, count, duration

# With too few steps to measure the noise, only a difference of this factor is surely real.
SURE_FACTOR = 1.5
SUBJECTS = {
    "unprofiled": "an average step with no profiler",
    "mean": "an average step",
    "median": "a typical step",
    "window": "the whole recording",
}
PLACES = {
    "host": "the CPU",
    "gpu": "the GPU",
    "ranks": "communication between ranks",
    "profiler": "the profiler",
}


def write(c: Comparison, blame: Blame, a: ComparedRun, b: ComparedRun) -> str:
    judged = c.judged
    subject = SUBJECTS[judged.basis]
    times = (
        f"{subject} takes {duration(judged.a_ns)} in A ({brief(c.a.name, 60)}) "
        f"and {duration(judged.b_ns)} in B ({brief(c.b.name, 60)})"
    )
    if c.doubt:
        return f"Cannot tell which is faster, because {c.doubt}. {_capital(times)}."
    if each := c.per_sample:
        answer = (
            "No clear difference" if each.within_noise else f"B is {change_of_speed(each.a_ns, each.b_ns)}"
        )
        return (
            f"{answer}: a sample takes {duration(each.a_ns)} in A and {duration(each.b_ns)} in B. A step has "
            f"{count(each.a_samples, 'sample')} in A and {each.b_samples:,} in B, and {times}."
        )
    differ = any(warning.code in ("workloads_differ", "shapes_differ") for warning in c.warnings)
    provisos = ["though the workloads seem to differ"] if differ else []
    no = "there is no" if provisos else "no"
    if judged.a_ns == judged.b_ns:
        answer, details = f"{no} difference", []
    elif judged.within_noise:
        noise = duration(judged.noise_ns or 0)
        answer, details = f"{no} clear difference", [f"A difference of up to {noise} could be noise."]
    else:
        answer, details = f"B is {change_of_speed(judged.a_ns, judged.b_ns)}", _reasons(blame, a, b)
        low, high = sorted((judged.a_ns, judged.b_ns))
        if judged.noise_ns is None and high < SURE_FACTOR * low:
            provisos.append("with too few steps to rule out noise")
    opening = f"{', and '.join(provisos)}, " if provisos else ""
    sentences = [_capital(f"{opening}{answer}: {times}."), *details]
    if judged.basis == "median":
        sentences += [
            f"This leaves out one step of {name} that took {duration(ns)}."
            for name, ns in (("A", basis.stall_ns(a)), ("B", basis.stall_ns(b)))
            if ns
        ]
    return " ".join(sentences)


def _reasons(blame: Blame, a: ComparedRun, b: ComparedRun) -> list[str]:
    found = []
    if a.replays_graph != b.replays_graph:
        found.append(
            "B replays a CUDA graph." if b.replays_graph else "A replays a CUDA graph, and B does not."
        )
    if (a.device is None) != (b.device is None):
        found.append(f"{'A' if a.device is None else 'B'} shows no GPU activity.")
    if not blame.places:
        return [*found, "The steps vary too much to say which part of them changed."]
    # With no GPU on one side, every part is the CPU's, and there is no place to choose.
    where = _where(blame) if a.device and b.device else ""
    if part := blame.part:
        name = "the GPU's computing" if part.part == "compute" else COMPARED_PARTS[part.part].name
        if part.part == "host_code" and not (a.device and b.device):
            name = "arithmetic and other CPU code"
        found.append(f"B spends {_more(part.b_ns - part.a_ns)} on {name}{f', and {where}' if where else ''}.")
    elif where:
        found.append(f"{_capital(where)}.")
    if part := blame.overlapped:
        slow, longer = "B" if part.b_ns > part.a_ns else "A", duration(abs(part.b_ns - part.a_ns))
        found.append(f"{slow}'s GPU also computes for {longer} longer, but it has time to spare.")
    if name_without := basis.unmarked_loading(a, b):
        found.append(f"{name_without} does not mark its data loading.")
    return found


def _where(blame: Blame) -> str:
    if not set(blame.places) <= PLACES.keys():
        return ""  # the part's own name says all that is known
    places = " and ".join(PLACES[place] for place in blame.places)
    if len(blame.places) > 1:
        return f"the difference is in both {places}"
    return f"the difference is in {places}" + (f", not {PLACES[blame.cleared]}" if blame.cleared else "")


def _more(ns: int) -> str:
    return f"{duration(abs(ns))} {'more' if ns > 0 else 'less'}"


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
