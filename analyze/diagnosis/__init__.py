"""From figures to an answer. The rules propose findings, one ranking orders them, and all else follows."""

from typing import NamedTuple

from whyidle.analyze.diagnosis import breakdown, caveats, explaining, findings, ranking, verdict
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.loop import Loop
from whyidle.analyze.diagnosis.places import TimeByStack
from whyidle.analyze.results import Caveat, Finding, RunPart, TimeRow, Verdict, WholeRun, messages


class Diagnosis(NamedTuple):
    verdict: Verdict
    findings: list[Finding]
    breakdown: list[TimeRow]
    caveats: list[Caveat]
    elsewhere: dict[int, tuple[str, TimeByStack]]  # by the position of a finding that blames other threads
    words: dict[str, str]  # for the `$name`s in the findings' fixes


def diagnose(loop: Loop) -> Diagnosis:
    ranked = ranking.rank(loop, findings.find(loop))
    rows = breakdown.make(loop, ranked)
    found = caveats.collect(loop)
    explained = [explaining.finding(loop, each, position, rows) for position, each in enumerate(ranked)]
    elsewhere = {position: each.elsewhere for position, each in enumerate(ranked) if each.elsewhere}
    decided = verdict.decide(loop, ranked, rows, messages(found, "note"))
    words = loop.steps.words | {name: word for each in reversed(ranked) for name, word in each.words.items()}
    return Diagnosis(decided, explained, rows, found, elsewhere, words)


def describe_run(evidence: Evidence) -> WholeRun | None:
    if (run := evidence.run) is None:
        return None
    parts = []
    for part in run.parts:
        place = evidence.locate(TimeByStack.of_samples(part.stacks)).place
        parts.append(RunPart(part.part, part.ns, place if place.code else None, part.kind, part.count))
    facts, periods = run.facts, evidence.trend.periods
    return WholeRun(facts.duration_ns, facts.steps, run.mean_step_ns, facts.complete, parts, periods)
