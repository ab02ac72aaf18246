"""The answers that travel: Markdown, and the brief JSON."""

import json
import random
import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from tests import parts
from tests.chrome import loop, write
from whyidle.analyze import analyze, compare
from whyidle.analyze.results import Caveat
from whyidle.reports import as_json, compare_summary, markdown, report_summary, trials_summary
from whyidle.trials.results import Trial, Trials

GITHUB = MarkdownIt("gfm-like")
SAMPLE = parts.SAMPLES / "simulated_input_bound.json.gz"
FAST, SLOW = (parts.SAMPLES / f"simulated_two_machines_{each}.json.gz" for each in ("fast", "slow"))
HOSTILE = "<img src=x> [a](http://e.test) ![b](c) **b** _i_ ~~s~~ a|b \\| ``"
HOSTILE += " @someone #12 :smile: $x$ www.e.test\n# h"
PIECES = [*HOSTILE.split(" "), *"`*_()[]<>\\|&!-+.'\" ", "&amp;", "1.", "word", "a@e.test", "\x1b[2J"]


def inline_tokens(text):
    return [child for token in GITHUB.parse(text) for child in token.children or []]


def assert_only_text(text):
    """All that is not in a code span is our own bold, or words that no site gives a meaning."""
    for token in inline_tokens(text):
        assert token.type in ("text", "code_inline", "strong_open", "strong_close"), (token, text)
        assert token.type != "text" or not re.search(r"[@#$<&`*~\\]|:\w+:", token.content), (token, text)


@pytest.fixture(scope="module")
def report():
    return analyze(SAMPLE)


def test_any_text_stays_text_and_loses_no_letter():
    for seed in range(3000):
        chance = random.Random(seed)
        text = "".join(
            chance.choice(PIECES) + " " * chance.randrange(2) for _ in range(chance.randrange(1, 9))
        )
        written = f"x {markdown.prose(text)}"
        assert_only_text(written)
        assert "strong_open" not in [token.type for token in inline_tokens(written)]
        shown = "".join(token.content for token in inline_tokens(written))
        assert re.sub("[` ]", "", shown[1:]) == re.sub("[` ]", "", markdown.printable(text))


def test_a_report_has_the_answer_the_table_and_each_fix(report):
    html = GITHUB.render(report_summary.as_markdown(report, "Gate failed: why."))
    assert "SIMULATED" in html and "Gate failed: why." in html and "<table>" in html
    assert html.count("<strong>Fix:</strong>") == len(report.findings) > 0
    assert f"<code>{report.findings[0].fixes[0].code}</code>" in html


def test_names_from_a_trace_stay_text_and_in_their_cells(report):
    finding = replace(report.findings[0], title=HOSTILE, summary=HOSTILE, where=HOSTILE, fix=HOSTILE)
    rows = [replace(row, title=HOSTILE) for row in report.breakdown[:2]]
    hostile = replace(report, trace=HOSTILE, findings=[finding], breakdown=rows)
    hostile.verdict = replace(report.verdict, headline=HOSTILE, notes=[HOSTILE])
    hostile.warnings = [Caveat("warning", "repaired", HOSTILE)]
    text = report_summary.as_markdown(hostile, "")
    assert_only_text(text)
    assert len(re.findall(r"<td[^>]*>\d+%</td>\n</tr>", GITHUB.render(text))) == 2


def test_a_comparison_and_trials_have_their_tables():
    text = compare_summary.as_markdown(compare(FAST, SLOW), "")
    assert_only_text(text)
    assert "| Total | 862 us | 2.94 ms | +2.08 ms |" in text and "`__torch_function__`" in text

    kept = Trial(
        "workers", "2", "2 workers", "DataLoader(..., num_workers=2)", 0.4, True, gain=0.44, where=["a.py:3"]
    )
    kept.diff = "+DataLoader(d, num_workers=2)  # ```"
    failed = Trial("compile", None, "torch.compile", "", None, reason=HOSTILE)
    result = Trials(1, HOSTILE, "Faster.", 10, 5, 0.5, 0.4, 0.6, [kept, failed], [], [], True, True)
    text = trials_summary.as_markdown(result)
    assert_only_text(text)
    assert "### Kept: 2 workers, gains 44%\n\n`a.py:3`" in text and f"````diff\n{kept.diff}\n````" in text


def is_part_of(part, whole):
    if isinstance(part, dict):
        return all(is_part_of(value, whole[key]) for key, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(is_part_of, part, whole))
    return part == whole


def test_the_brief_json_is_a_part_of_the_whole():
    report = analyze(parts.shared("corpus/torch/vllm_eager_b200.json.gz"))
    text = as_json.brief(report)
    brief = json.loads(text)
    assert len(text) < 10_000 < len(as_json.dumps(report)) and brief.pop("shortened") is False
    assert brief["findings"] and brief["warnings"] and is_part_of(brief, report.to_dict())


@pytest.mark.parametrize("letter", ["a", "\N{ROCKET}"])
def test_the_brief_json_fits_whatever_the_trace_holds(report, letter):
    long = letter * 50_000
    first = report.findings[0]
    place, fixes = replace(first.place, file=long, function=long), [replace(first.fixes[0], code=long)] * 5
    finding = replace(first, title=long, summary=long, where=long, fix=long, place=place, fixes=fixes)
    huge = replace(report, trace=long, findings=[finding] * 9, warnings=[Caveat("warning", "x", long)] * 99)
    huge.verdict = replace(report.verdict, headline=long, notes=[long] * 9, will_not_help=[long] * 3)
    text = as_json.brief(huge)
    brief = json.loads(text)
    assert len(text.replace("\n", "\r\n")) < 10_000 and brief["shortened"]
    assert (brief["verdict"]["label"], brief["findings"][0]["id"]) == (report.verdict.label, first.id)


@pytest.mark.slow
def test_a_dash_prints_markdown_alone_and_a_failed_gate_is_in_it(tmp_path):
    done = parts.whyidle("compare", FAST, SLOW, "--markdown", "-", "--fail-if-slower", 5, cwd=tmp_path)
    assert done.returncode == 1 and done.stdout.startswith("## whyidle") and "Gate failed" in done.stdout
    assert "Report:" in done.stderr and [file.suffix for file in tmp_path.iterdir()] == [".html"]


@pytest.mark.slow
def test_a_file_goes_beside_the_brief_json_and_replaces_no_other_kind(tmp_path):
    trace = write(tmp_path, loop(3))
    done = parts.whyidle("report", trace, "--json", "--brief", "--markdown", tmp_path / "summary")
    assert "ops" not in json.loads(done.stdout) and "**Answer:**" in (tmp_path / "summary").read_text()
    for wrong in (["--markdown", trace], ["--brief"], ["--json", "--markdown", "-"]):
        done = parts.whyidle("report", trace, *wrong, cwd=tmp_path)
        assert (done.returncode, done.stdout) == (2, "")
