"""Turns a ranked candidate into a finding, whose figures agree with the breakdown."""

from collections.abc import Iterator

from whyidle.analyze.diagnosis import examples, fixes
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings.candidate import Candidate
from whyidle.analyze.diagnosis.loop import Loop
from whyidle.analyze.replay.edit import Edit
from whyidle.analyze.results import Finding, Pairs, TimeRow, caveats_of, messages
from whyidle.analyze.results.wording import percent

# Shares of the time that are nearer than this are shown as the same.
VISIBLE_SHARE = 0.01


def finding(loop: Loop, each: Candidate, position: int, rows: list[TimeRow]) -> Finding:
    evidence, steps = each.evidence, loop.steps.window.steps
    saving = each.saving_ns * loop.ns // max(evidence.loop_ns, 1)
    caveats = caveats_of("gain", _caveats(evidence, each))
    # The timeline has no row for a worker, and is too short to show a change over the run.
    is_elsewhere = each.pause or each.id == "late_rank" or (each.elsewhere and not each.example)
    is_over_time = each.id == "growing_steps" or each.fixes == ["after_first_pass"]
    is_in_trace = not (is_elsewhere or is_over_time)
    return Finding(
        id=each.id,
        title=each.title,
        summary=" ".join([each.summary, *_against_table(evidence, each, position, rows)]),
        where=each.located.text,
        fix=fixes.in_words(each.advice),
        saving_ns=saving,
        saving_per_step_ns=saving // steps if steps else None,
        basis=" ".join([each.basis, *messages(caveats, "gain")]),
        place=each.located.place,
        share=round(loop.steps.of_loop(saving), 4),
        example=(each.example or examples.find(evidence, each.located.time, each.part))
        if is_in_trace
        else None,
        fixes=each.advice,
        caveats=caveats,
    )


def _against_table(evidence: Evidence, each: Candidate, position: int, rows: list[TimeRow]) -> Iterator[str]:
    """Why the finding's figures are not those of its row, where they are not."""
    if not each.edit or each.is_of_whole_run or each.pause or each.part not in evidence.losses:
        return
    own_rows = [row for row in rows if row.finding == position]
    listed = sum(row.ns for row in rows if row.part == each.part and row.finding is None)
    moved = evidence.parts.get(each.part, 0) - listed
    if not own_rows and each.id == each.part and evidence.of_loop(moved) >= VISIBLE_SHARE:
        yield f"In the table, a part of this ({evidence.percent(moved)}) is in the row of another finding."
    cost = sum(each.own_time.values()) if each.own_time else evidence.losses[each.part]
    if each.stacks is None:  # its own GPU work may be what it is about, as on a shared GPU
        cost += sum(row.ns for row in own_rows if row.state == "busy")
    if evidence.of_loop(each.saving_ns - cost - each.taken_in_ns) >= VISIBLE_SHARE:
        yield f"The gain is more than the wait itself, as {_why_more(evidence, each.edit)}."


def _why_more(evidence: Evidence, edit: Edit) -> str:
    if not evidence.has_device:
        return "the ops that go with it are saved too"
    if edit.graphs:
        return "a graph also shortens the pauses between kernels, and lets the CPU run ahead"
    fewer_kernels = "the GPU would have less to do, and " * (edit.activities is not None)
    return f"{fewer_kernels}the CPU could run ahead and work while the GPU computes"


def _caveats(evidence: Evidence, each: Candidate) -> Pairs:
    edit = each.edit
    if not (edit and each.saving_ns) or each.is_of_whole_run:
        return
    if evidence.replay_is_rough:
        yield "rough", "Rough: the replay leaves out waits that this trace does not explain."
    if evidence.profiler_may_explain_idle:
        lightest = evidence.lightest
        least = percent(lightest.saving(edit), evidence.loop_ns - evidence.duration_ns + lightest.duration_ns)
        message = f"This is the profiled run's gain; with a usual profiler's cost taken out, it is {least}."
        yield "profiler_overhead", message
