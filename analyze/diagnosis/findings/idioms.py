"""Applies the catalogue of idioms.toml, which explains its keys."""

import functools
import re
import tomllib
from collections.abc import Iterator
from importlib import resources

import msgspec
import numpy as np

from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings import signs
from whyidle.analyze.diagnosis.findings.candidate import Aim, Candidate, KnownFault, amount, and_more
from whyidle.analyze.diagnosis.findings.gpu_work import LEAST_SHARE
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.events.spans import Label
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.whole_run.lines import shares_by_line


class Idiom(msgspec.Struct, forbid_unknown_fields=True):
    says: str
    fixes: list[str]
    title: str = ""
    evidence: str = ""
    findings: list[str] = []
    calls: str = ""
    also: str = ""
    before: str = ""
    line: str = ""
    through: str = ""
    near: str = ""
    keeps: str = ""
    gain: float = 1
    takes_in: str = ""
    removes: str = ""
    but: str = ""
    arithmetic: bool = False
    kernels: dict[str, float] = {}


@functools.cache
def catalogue() -> dict[str, Idiom]:
    text = resources.files(__package__).joinpath("idioms.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), dict[str, Idiom])


def _is(label: Label, pattern: str) -> bool:
    return bool(pattern and re.search(pattern, label.name.replace("\\", "/")))


def make_exact(found: list[Candidate]) -> list[Candidate]:
    taken_in: list[Candidate] = []
    for each in found:
        if idiom := _idiom_of(each):
            others = [other for other in found if other.id == idiom.takes_in and each.pause is None]
            taken_in += others
            each.taken_in_ns = sum(other.saving_ns for other in others)
            each.saving_ns = round(idiom.gain * (each.saving_ns + each.taken_in_ns))
            each.title = idiom.title + each.phase.kind.in_title if idiom.title else each.title
            each.summary = f"{each.summary.removesuffix(each.guess)} {idiom.says}"
            if others:
                each.summary += and_more(each.evidence, each.taken_in_ns, others[0].title.lower())
            each.fixes = idiom.fixes + [fix for fix in each.fixes if fix == idiom.keeps]
            each.aim = max(each.aim, Aim.CAUSE)
    return [each for each in found if each not in taken_in]


def _idiom_of(found: Candidate) -> Idiom | None:
    time = found.where if found.stacks is None else found.evidence.host_time_in(found.stacks)
    idioms = [idiom for idiom in catalogue().values() if found.id in idiom.findings]
    if not (idioms and found.saving_ns and isinstance(time, TimeByStack)):
        return None
    labels = set().union(*(path.calls for path in time.paths))
    for idiom in idioms:
        fits = _has_calls(idiom, time, labels) and _has_lines(idiom, time, found.evidence)
        fits = fits and (not idiom.before or _has_order(idiom, found))
        if fits and (not idiom.evidence or getattr(signs, idiom.evidence)(found, time)):
            return idiom
    return None


def _has_calls(idiom: Idiom, time: TimeByStack, labels: set[Label]) -> bool:
    if idiom.also and not any(_is(label, idiom.also) for label in labels):
        return False
    calls = {label for label in labels if _is(label, idiom.calls)}
    return not idiom.calls or bool(calls and time.mostly(calls.__contains__))


def _has_order(idiom: Idiom, found: Candidate) -> bool:
    """Samples, as of a worker, do not show which of two calls comes first."""
    evidence, spans = found.evidence, found.evidence.spans
    if found.elsewhere or found.pause or evidence.has_only_samples:
        return False
    earlier, later = (
        spans.start[np.array([_is(label, pattern) for label in spans.labels])[spans.label]]
        for pattern in (idiom.calls, idiom.before)
    )
    return bool(len(earlier) and len(later) and earlier.min() < later.min())


def _has_lines(idiom: Idiom, time: TimeByStack, evidence: Evidence) -> bool:
    if idiom.line and not re.search(idiom.line, (time.line and time.line.text) or ""):
        return False
    path = time.common_path
    # In `save(model(stack(rows)))`, what stands within the brackets does not lead to `save`.
    leading = (
        "".join((call.text or "").partition(f"{callee.function}(" if callee else "\n")[:2])
        for label, callee in zip(path, [*path[1:], None], strict=False)
        for call in shares_by_line(time.lines.seen_in(label), callee)
    )
    if idiom.through and not any(re.search(idiom.through, text) for text in leading):
        return False
    seen = (lines.seen_in(label) for label in path for lines in (time.lines, evidence.lines))
    near = (call.text or "" for calls in seen for call, _ in calls)
    return not idiom.near or any(re.search(idiom.near, text) for text in near)


def needless_work(evidence: Evidence) -> Iterator[Candidate]:
    for id, idiom in catalogue().items() if evidence.framework == "torch" else ():
        if idiom.findings:
            continue
        gone, kernels = _calls_that_go(evidence, idiom), _kernels_that_go(evidence, idiom)
        if not (gone.any() or kernels.any()):
            continue
        if share := getattr(signs, idiom.evidence)(evidence) if idiom.evidence else 1:
            yield _without(evidence, id, idiom, gone, kernels, share)


def _calls_that_go(evidence: Evidence, idiom: Idiom) -> Array:
    stacks = evidence.stacks
    removed = stacks.labelled(lambda label: _is(label, idiom.removes))
    kept = stacks.labelled(lambda label: _is(label, idiom.but))
    return np.asarray(removed[stacks.nearest(removed | kept)] & ~stacks.under(stacks.of("input")))


def _kernels_that_go(evidence: Evidence, idiom: Idiom) -> Array:
    """The share of each activity that goes."""
    shares = np.zeros(len(evidence.activity_ns))
    first = next(iter(idiom.kernels), None)
    if first and any(re.search(first, kernel.name) for kernel in evidence.device_work.kernels):
        for pattern, share in idiom.kernels.items():
            rows = evidence.db.columns("diagnosis/findings/signs.kernels_named", pattern=pattern)
            shares[evidence.for_activities(rows)["is_named"]] = share
    return shares


def _without(
    evidence: Evidence, id: str, idiom: Idiom, gone: Array, kernels: Array, share: float
) -> Candidate:
    timeline = evidence.foreground
    kernels = share * np.maximum(kernels, gone[evidence.activities["stack_id"]])
    segments = gone[timeline.stack]
    if idiom.arithmetic:
        segments &= evidence.segments_of("host_code") & (not evidence.has_device)
    on_gpu = evidence.by_launch(evidence.activity_ns * kernels)
    on_cpu = evidence.by_stack(timeline.stack[segments], share * evidence.segment_ns[segments])
    is_on_gpu = on_gpu.total >= on_cpu.total
    time = on_gpu if is_on_gpu else on_cpu
    return KnownFault(
        id,
        idiom.title,
        f"{idiom.says} That takes the {'GPU' if is_on_gpu else 'CPU'} {amount(evidence, time.total)}.",
        idiom.fixes,
        time,
        Edit(segments=1 - np.float32(share) * segments, activities=1 - kernels),
        "If that work were not done.",
        "compute" if is_on_gpu else "host_code" if idiom.arithmetic else "dispatch",
        "work that need not be done" if is_on_gpu else "it does work that need not be done",
        least_share=LEAST_SHARE,
    )
