"""What must hold of any report, so that its figures agree with each other."""

import re

import pytest

from whyidle.analyze.results.parts import PARTS
from whyidle.analyze.results.wording import duration, percent
from whyidle.reports import report_summary

# The rows that count towards a verdict, besides the one of its own cause.
ALSO = {"dispatch": "launch_latency", "transfer": "copy", "communication": "collective"}
SHARE = r"((?:under |over )?\d+%)"


def check(report):
    whole = sum(row.ns for row in report.breakdown)
    text = " ".join(report_summary.text(report).split())
    if whole:
        one_quantity_has_one_value(report, whole, text)
        the_table_bears_out_the_headline(report, whole)
        a_large_gain_says_why(report, whole)
    no_share_is_over_all(report, text)
    no_two_findings_clash(report)
    nothing_is_ruled_out_blindly(report)
    a_doubt_is_borne_out(report)
    the_released_keys_come_from_the_new(report)


def time_in(report, *, parts=(), states=(), finding=None):
    return sum(
        row.ns
        for row in report.breakdown
        if row.part in parts or row.state in states or (finding is not None and row.finding == finding)
    )


def one_quantity_has_one_value(report, whole, text):
    headline = report.verdict.headline
    for row in report.breakdown:
        assert row.share == pytest.approx(row.ns / whole, abs=1e-4)
    for pattern, ns in [
        (rf"GPU is idle {SHARE} of the time", time_in(report, states=["idle"])),
        (rf"computes (?:only )?{SHARE} of the time", time_in(report, parts=["compute"])),
    ]:
        assert re.findall(pattern, headline) in ([], [percent(ns, whole)]), headline
    shown = {percent(row.ns, whole) for row in report.breakdown}
    assert set(re.findall(rf"(?i){SHARE} of the (?:main thread's )?time goes to", headline.lower())) <= shown
    for each in report.what_if:
        assert each.share == pytest.approx(min(each.saving_ns / whole, 1), abs=1e-4)
    for position, finding in enumerate(report.findings):
        assert finding.share == pytest.approx(finding.saving_ns / whole, abs=1e-4)
        if position == 0 and finding.saving_ns and "incomplete" not in text:
            assert f"({percent(finding.saving_ns, whole)} of the time)" in text
        cost = re.match(
            rf"The (?:GPU waits|main thread spends) ([\d.,]+ \w+)[^(]*\({SHARE} of the time", finding.summary
        )
        if cost and finding.id in PARTS and "in the row of another finding" not in finding.summary:
            rows = [row for row in report.breakdown if row.part == finding.id]
            row = next((row for row in rows if row.finding == position), None) or rows[0]
            if "The gain is more" not in finding.summary or row.finding is None:
                said = {percent(ns, whole) for ns in (row.ns, *(each.ns for each in rows))}
                assert cost[2] in said, (finding.summary, rows)


def the_table_bears_out_the_headline(report, whole):
    part = next(
        (key for key, each in PARTS.items() if each.limit and each.limit.label == report.verdict.label), ""
    )
    first = report.findings[0] if report.findings else None
    if (
        part not in ("", "compute")
        and first
        and first.saving_ns
        and "not profiled" not in report.verdict.headline
    ):
        part = "compute" if "more to gain while it computes" in report.verdict.headline else part
        assert time_in(report, parts=[part, ALSO.get(part)], finding=0) >= 0.4 * first.saving_ns


def a_large_gain_says_why(report, whole):
    for finding in report.findings:
        cost = re.match(r"The (?:GPU waits|main thread spends) [^(]*\((\d+)% of the time", finding.summary)
        more = re.search(r"Another [^(]*\((\d+)% of the time", finding.summary)
        if cost and 100 * finding.share > int(cost[1]) + int(more[1] if more else 0) + 2:
            assert "The gain is more than" in finding.summary, finding


def no_share_is_over_all(report, text):
    said = " ".join([text, *(each.summary + each.basis for each in report.findings)])
    assert all(int(number) <= 100 for number in re.findall(r"(\d+)% of (?:the|its) time", said))
    assert all(0 <= each.share <= 1 for each in (*report.findings, *report.what_if, *report.breakdown))


def no_two_findings_clash(report):
    assert len({(each.title, each.fix) for each in report.findings}) == len(report.findings)
    assert not {"use_cpu", "move_to_gpu"} <= {fix.id for each in report.findings for fix in each.fixes}


def nothing_is_ruled_out_blindly(report):
    blind = sum(row.share for row in report.breakdown if row.state in ("unseen", "unprofiled"))
    blind += sum(
        each.share for each in report.findings if each.where == "no one place that this trace records"
    )
    if blind > 0.15:
        assert report.verdict.will_not_help == []


def a_doubt_is_borne_out(report):
    if "could be most of that idle time" in report.verdict.headline:
        least, most = map(
            int, re.search(r"between \D*(\d+)% and \D*(\d+)%", report.verdict.headline).groups()
        )
        assert least <= most / 2 + 1


def the_released_keys_come_from_the_new(report):
    def of_kind(kind):
        return [caveat.message for caveat in report.caveats if caveat.kind == kind]

    assert [each.message for each in report.warnings] == of_kind("warning")
    assert (report.verdict.notes, report.cannot_tell) == (of_kind("note"), of_kind("cannot_tell"))
    for finding in report.findings:
        assert finding.fixes and all(fix.action[1:] in finding.fix for fix in finding.fixes)
        assert all(caveat.message in finding.basis for caveat in finding.caveats)


def check_page(report, page):
    """The page shows the terminal's rows and gains."""
    words = " ".join(re.sub(r"<[^>]+>", " ", page).replace("\N{MICRO SIGN}", "u").split())
    whole, steps = sum(row.ns for row in report.breakdown), report.window.steps or 1
    for row in report.breakdown:
        assert f"{duration(row.ns / steps)} {percent(row.ns, whole)}" in words
    for finding in report.findings:
        if finding.saving_ns:
            assert f"Could save {percent(finding.saving_ns, whole)} of the time" in words
