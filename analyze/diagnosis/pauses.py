"""What the whole run shows that the few recorded steps do not: validation, checkpoints and other pauses."""

import re

from whyidle.analyze.diagnosis import advice, lines
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.readers.whole_run import Part, Run
from whyidle.analyze.results import Finding, Place, RunPart, Verdict, WholeRun
from whyidle.analyze.wording import brief, count, duration, percent

# Of the time in steps and pauses together. Less is not worth a change.
MATTERING_SHARE = 0.05
# A pause that a few samples saw once is too little to go on.
SHORTEST_NS = 300_000_000
MAX_FINDINGS = 3
# The id, the title and the fix, by the kind of pause.
KINDS = {
    "validation": ("validation", "Validation", advice.VALIDATE_LESS),
    "checkpoint": ("checkpoints", "Saving checkpoints", advice.SAVE_LESS),
    "loading": ("slow_batches", "Slow batches", advice.EVEN_OUT_LOADING),
    "other": ("pause", "Pauses between steps", advice.SHORTEN_PAUSES),
}
# Frames of a capture's sampled stacks.
IN_LOADER = re.compile(r"(^|/)dataloader\.py\(\d+\): (__next__|__iter__)$")
IN_MODEL = re.compile(r"(^|/)(torch/(nn/modules/module\.py|autograd/)|pjit\.py|polymorphic_function[/.])")


def whole_run(evidence: Evidence) -> WholeRun | None:
    if (run := evidence.run) is None:
        return None
    parts = [RunPart(part.part, part.ns, _place(part), part.kind, part.count) for part in run.parts]
    return WholeRun(run.duration_ns, run.steps, run.mean_step_ns, run.complete, parts)


def add_pauses(evidence: Evidence, verdict: Verdict, findings: list[Finding]) -> list[Finding]:
    """The findings with those on pauses among them. If one of those comes first, the verdict says so."""
    run = evidence.run
    if run is None or not (looping := sum(part.ns for part in run.parts if part.part in ("steps", "pause"))):
        return findings
    pauses = [part for part in run.parts if part.part == "pause" and part.ns >= SHORTEST_NS]
    pauses = [part for part in pauses if part.ns >= MATTERING_SHARE * looping]
    working = [part for part in pauses if part.kind != "waiting"][:MAX_FINDINGS]
    found = [(_finding(evidence, run, part, looping), part) for part in working]
    # A step's finding gains only in the part of the run that is steps.
    in_steps = sum(part.ns for part in run.parts if part.part == "steps") / looping
    merged = list(findings)
    for finding, _ in sorted(found, key=lambda pair: -pair[0].share):
        weights = (each.share * (in_steps if each in findings else 1) for each in merged)
        merged.insert(
            next((at for at, gain in enumerate(weights) if gain < finding.share), len(merged)), finding
        )
    if first := next((part for finding, part in found if finding is merged[0]), None):
        _lead_with(verdict, merged[0], first, looping, evidence.has_device)
    if waiting := [part for part in pauses if part.kind == "waiting"]:
        merged.append(_waiting(waiting, looping))
        if sum(part.ns for part in waiting) > looping / 2:
            verdict.headline = f"{merged[-1].summary} While it works: {verdict.headline}"
    return merged


def _place(part: Part) -> Place | None:
    return lines.from_samples(part.place, part.stack or []) if part.place else None


def _kind(part: Part) -> str:
    if part.kind in ("validation", "checkpoint"):
        return part.kind
    return "loading" if any(map(IN_LOADER.search, part.stack or [])) else "other"


def _where(part: Part) -> tuple[Place, str]:
    if place := _place(part):
        return place, lines.describe(place)
    stack = part.stack or []
    if not stack:
        return Place(), "between steps"
    return Place(innermost=stack[-1], stack=stack), brief(stack[-1])


def _finding(evidence: Evidence, run: Run, part: Part, looping: int) -> Finding:
    id, title, fixes = KINDS[_kind(part)]
    place, where = _where(part)
    summary = (
        f"{count(part.count or 1, 'pause')} between steps, {duration(part.ns)} in all: "
        f"{percent(part.ns, run.duration_ns)} of the whole run, and {percent(part.ns, looping)} of its loop."
    )
    saved, basis = float(part.ns), "If these pauses took no time."
    if id == "pause" and part.place and part.place.share and part.place.function != "<module>":
        summary += f" {brief(part.place.function, 60)}() holds {percent(part.place.share, 1)} of that."
        saved, basis = part.ns * part.place.share, "If that function took no time."
    per_step = round(saved / max(run.steps - 1, 1))
    return Finding(
        id=id,
        title=title,
        summary=summary,
        where=where,
        fix=advice.choose(fixes, evidence.software),
        saving_ns=per_step * (evidence.window.steps or 1),
        saving_per_step_ns=per_step,
        basis=f"{basis} This is from the whole run's clock, spread over its steps, and not from a replay.",
        place=place,
        share=round(saved / looping, 4),
    )


def _lead_with(verdict: Verdict, finding: Finding, part: Part, looping: int, has_device: bool) -> None:
    function = finding.place.function
    inside = f", in {brief(function, 60)}()" if function and function != "<module>" else ""
    verdict.headline = (
        f"{percent(part.ns, looping).capitalize()} of the loop's time goes to "
        f"{finding.title.lower()}{inside}. Within the steps, "
        f"{verdict.headline[0].lower()}{verdict.headline[1:]}"
    )
    verdict.will_not_help = []
    # No trace covers a pause. One that runs the model may keep the GPU busy, so it is no cause of idle time.
    if has_device and finding.id != "validation" and not any(map(IN_MODEL.search, part.stack or [])):
        verdict.label = "input_bound" if finding.id == "slow_batches" else "host_code_bound"


def _waiting(parts: list[Part], looping: int) -> Finding:
    place, where = _where(parts[0])
    share = percent(sum(part.ns for part in parts), looping)
    return Finding(
        id="waiting_for_work",
        title="Waiting for work",
        summary=(
            f"For {share} of the time the program waits for requests or input from outside, which is not "
            "slowness."
        ),
        where=where,
        fix="To keep the GPU busier, send more requests at once. Faster code would only shorten each answer.",
        saving_ns=0,
        saving_per_step_ns=None,
        basis="",
        place=place,
    )
