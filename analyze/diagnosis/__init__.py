"""From figures to an answer: the verdict, the findings, and what to bear in mind about them."""

from dataclasses import dataclass

from whyidle.analyze.diagnosis import caveats, findings, pauses, ranking, verdict
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.results import Finding, Notice, Verdict, WholeRun


@dataclass
class Diagnosis:
    verdict: Verdict
    findings: list[Finding]
    cannot_tell: list[str]
    warnings: list[Notice]
    run: WholeRun | None


def diagnose(evidence: Evidence) -> Diagnosis:
    by_figures = verdict.limit(evidence)
    ranked = ranking.rank(evidence, findings.find(evidence, by_figures.label), by_figures.part)
    judged = verdict.judge(evidence, by_figures, ranked)
    return Diagnosis(
        judged,
        pauses.add_pauses(evidence, judged, [each.finding for each in ranked]),
        caveats.cannot_tell(evidence),
        caveats.warnings(evidence, by_figures.label),
        pauses.whole_run(evidence),
    )
