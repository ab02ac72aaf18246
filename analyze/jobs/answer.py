"""Turns the report on a job's first rank into the answer for the whole job."""

from whyidle.analyze import selection
from whyidle.analyze.diagnosis.places import FRAME
from whyidle.analyze.jobs import ranks
from whyidle.analyze.jobs.late import Excess, name_ranks
from whyidle.analyze.results import Finding, Job, Place, RankTimes, Report
from whyidle.analyze.wording import brief, duration


def add_job(report: Report, job: ranks.Job) -> None:
    late = job.lateness.causes
    report.job = Job(
        headline=job.headline,
        world_size=report.world_size,
        late_ranks=[rank.row.rank or 0 for rank in late],
        delay_ns=job.lateness.delay_ns,
        ranks=[
            RankTimes(
                rank=rank.row.rank or 0,
                trace=rank.row.path,
                verdict=rank.row.verdict or "",
                step_ns=rank.step_ns,
                collective_ns=rank.collective_ns,
                waited_for=rank in late,
                function=cause.name if (cause := late.get(rank)) and not cause.is_part else None,
            )
            for rank in job.ranks
        ],
    )
    verdict = report.verdict
    verdict.notes.append(
        f"This job has {len(job.ranks):,} traces. The figures below are those of rank {report.rank}."
    )
    if not late:
        verdict.headline += f" {job.headline}"
        return
    found = _late_rank(report, job)
    # What the first rank saw by itself is the same wait, or the same function.
    others = [
        each
        for each in report.findings
        if each.id != "communication" and (each.place.code is None or each.place.code != found.place.code)
    ]
    report.findings, verdict.headline, verdict.will_not_help = [found, *others], job.headline, []
    if report.devices and job.ranks[0] not in late:
        verdict.label = "communication_bound"


def _late_rank(report: Report, job: ranks.Job) -> Finding:
    late, delay = job.lateness.causes, job.lateness.delay_ns
    slowest = min(late, key=lambda rank: rank.collective_ns)
    cause, who = late[slowest], name_ranks(list(late))
    share = min(delay / max(slowest.step_ns, 1), 1)
    saving, steps = round(share * sum(selection.program_parts(report).values())), report.window.steps
    place = _place(cause)
    named = place.code or place.range
    fix = f"Give every rank the same amount of this work, or make it cheaper on {who}."
    if not named:
        fix = (
            f"See what differs on {who}: its share of the data, its CPU cores, or its GPU's clock in "
            "nvidia-smi."
        )
    return Finding(
        id="late_rank",
        title=f"The others wait for {who}",
        summary=(
            f"A collective cannot end before the last rank joins it, so the whole job loses {duration(delay)}"
            f"{' a step' * bool(steps)} to {who}."
        ),
        where=f"{brief(named)}, on {who}" if named else who,
        fix=(
            f"{fix} For a late rank's own report, run `whyidle report` on its file, such as "
            f"{brief(slowest.file.name)}."
        ),
        saving_ns=saving,
        saving_per_step_ns=saving // steps if steps else None,
        basis="If every rank reached its collectives when the others do. This is measured, not replayed.",
        place=place,
        share=round(share, 4),
    )


def _place(cause: Excess | None) -> Place:
    if cause is None or cause.is_part:
        return Place()
    if frame := FRAME.fullmatch(cause.name):
        file, line, function = frame["file"], int(frame["line"]), frame["function"]
        return Place(code=cause.name, stack=[cause.name], file=file, line=line, function=function)
    return Place(range=cause.name, stack=[cause.name])
