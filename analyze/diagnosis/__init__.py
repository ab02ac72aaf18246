"""From figures to an answer: the verdict, the findings, and what to bear in mind about them."""

from dataclasses import dataclass

from whyidle.analyze.diagnosis import caveats, findings, verdict
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.results import Finding, Notice, Verdict


@dataclass
class Diagnosis:
    verdict: Verdict
    findings: list[Finding]
    cannot_tell: list[str]
    warnings: list[Notice]


def diagnose(evidence: Evidence) -> Diagnosis:
    label, reason = verdict.limit(evidence)
    found = findings.find(evidence, alarm=label not in ("gpu_bound", "inconclusive"))
    return Diagnosis(
        verdict.judge(evidence, label, reason, found),
        found,
        caveats.cannot_tell(evidence),
        caveats.warnings(evidence),
    )
