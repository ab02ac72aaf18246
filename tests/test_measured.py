"""Programs that were timed on a real GPU before and after a fix: the answer, and its gain."""

import json
import re

import numpy as np
import pytest

from tests import agreement, parts
from whyidle.analyze import analyze
from whyidle.analyze.diagnosis.findings import syncs

MS = 1_000_000
GAIN_TOLERANCE = 0.1
RECORDED = parts.ROOT / "tests/recorded"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("trace", "before_ms", "after_ms", "first", "function"),
    [
        (parts.SAMPLES / "nan_checks", 8.247, 4.108, "costly_function", "check"),
        (parts.SAMPLES / "item_stops_overlap", 48.44, 23.77, "host_code", "pick_hard_samples"),
        (parts.SAMPLES / "pageable_batches", 64.51, 9.394, "transfer", "<module>"),
        (RECORDED / "elementwise_chain.json.gz", 20.56, 5.727, "elementwise_chains", "activation"),
        slow(RECORDED / "constants.json.gz", 4.413, 2.743, "sync", "forward"),
        slow(RECORDED / "weight_average.json.gz", 27.63, 19.78, "costly_function", "update_average"),
        slow(RECORDED / "graph_breaks.json.gz", 15.33, 6.209, "graph_breaks", None),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_first_finding_gains_what_its_fix_did(trace, before_ms, after_ms, first, function):
    found = analyze(trace, step_time_ns=round(before_ms * MS)).findings[0]
    assert (found.id, found.place.function) == (first, function)
    assert found.share == pytest.approx(1 - after_ms / before_ms, abs=GAIN_TOLERANCE)


def test_each_hidden_sync_is_named_as_it_was_written(monkeypatch):
    named = {}

    def note_forms(evidence):
        """Stands in for the rule, to ask of each function what it asks of all."""
        waits = evidence.graph.waits
        for stack_id in waits["stack_id"][waits["is_sync"]].tolist():
            callers = [stack.label.name for stack in evidence.stacks.all[stack_id].path()]
            if function := re.search(r"by_\w+", " ".join(callers)):
                named.setdefault(function[0], (evidence, []))[1].append(stack_id)
        for function, (_, stack_ids) in named.items():
            named[function] = syncs.usual_form(evidence, np.array(stack_ids), np.ones(len(stack_ids))).wrote

    monkeypatch.setattr("whyidle.analyze.diagnosis.findings.FOR_ANY_TRACE", (note_forms,))
    analyze(RECORDED / "hidden_syncs.json.gz")
    expected = {
        "by_item": ".item()",
        "by_float": "float(tensor)",
        "by_if": "if tensor:",
        "by_mask": "x[mask]",
        "by_nonzero": "nonzero",
        "by_unique": "unique",
        "by_tensor": "torch.tensor(x, device=",
        "by_cpu": ".cpu()",
        "by_tolist": ".tolist()",
        "by_print": "printing",
        "by_format": "formatting",
        "by_synchronize": "torch.cuda.synchronize()",
    }
    assert {name: words for name, words in expected.items() if words in named[name]} == expected


def cases():
    listing = parts.SHARED / "measured/expected.json"
    answers = json.loads(listing.read_text(encoding="utf-8")) if listing.exists() else {"expected.json": {}}
    return [pytest.param(want.get("file", name), want, id=name) for name, want in answers.items()]


def fits(finding, want):
    text = repr(finding).replace(f"id='{finding.id}'", f'"id": "{finding.id}"')
    gains = want.get("share", [finding.share])
    return (
        re.search(want.get("fix", ""), finding.fix)
        and re.search(want.get("says", ""), text)
        and want.get("function", finding.place.function) == finding.place.function
        and min(abs(finding.share - gain) for gain in gains) <= GAIN_TOLERANCE
    )


@pytest.mark.slow
@pytest.mark.parametrize(("name", "want"), cases())
@pytest.mark.thorough(after=10)
def test_a_measured_program(name, want):
    path = parts.shared(f"measured/{name}")
    step_time = round(float(want["args"][1].removesuffix("ms")) * MS) if "args" in want else None
    report = analyze(path, step_time_ns=step_time)
    agreement.check(report)
    assert report.verdict.label in want.get("verdict", [report.verdict.label])
    assert ("profiler_overhead" in [each.code for each in report.warnings]) == ("warning" in want)
    if "idle_share" in want:
        assert report.unprofiled.idle_ns / step_time == pytest.approx(want["idle_share"], abs=0.05)
    if "first" in want:
        assert fits(report.findings[0], want["first"]), report.findings[0]
    for one in want.get("some", ()):
        assert any(fits(finding, one) for finding in report.findings), one
    for finding in report.findings:
        assert finding.share <= want.get("caps", {}).get(finding.id, 1)
    assert not re.search(want.get("never", "_call_impl"), repr([report.verdict, report.findings]))
    if name == "harmless_item":
        assert not any(finding.saving_ns for finding in report.findings)
    if name == "left_on_cpu":
        assert "never moved" in report.verdict.headline
