"""Judges the trace of each other phase of the loop, such as a rollout, by the same rules as the steps."""

import contextlib

from whyidle.analyze import pipeline, readers
from whyidle.analyze.diagnosis import balance, breakdown, findings, ranking
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.diagnosis.findings import pauses
from whyidle.analyze.diagnosis.loop import Pause
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.results.parts import VALIDATION
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError


def judge(main: Evidence, progress: Progress) -> None:
    for pause in main.loop.pauses:
        if pause.part.profile and pause.ns:
            with contextlib.closing(Database(main.db.threads)) as db:
                try:
                    _judge(main, pause, _measure(main, pause, db, progress))
                except TraceError as error:
                    pause.fault = str(error)


def _measure(main: Evidence, pause: Pause, db: Database, progress: Progress) -> Evidence:
    assert pause.part.profile
    call_ns, trace = pause.part.profile
    (file := db.scratch / "phase").write_bytes(trace)
    readers.load(db, file)
    db.insert("raw_modules", main.db.ask("events/frames.modules").fetchall())
    for key, value in main.events.facts_under("machine.").items():
        db.fact(f"machine.{key}", value)
    return pipeline.measure(db, pipeline.Request(step_time_ns=max(call_ns, 1)), progress, pause)


def _judge(main: Evidence, pause: Pause, phase: Evidence) -> None:
    """A few calls of the model stand for that part of the pause which runs the same functions."""
    weighed = balance.weigh(phase)
    covered = sum(moment.ns for moment in phase.moments) / max(sum(m.ns for m in pause.part.moments), 1)
    if weighed.weakness or not covered or not phase.duration_ns:
        return
    scale = covered * pause.ns / phase.duration_ns
    phase.loop.ns = round(main.loop.ns / scale)  # so that its sentences give shares of the whole loop
    phase.trend = main.trend
    ranked = ranking.rank(phase, findings.find(phase, weighed), weighed)
    found = [pauses.in_pause(each, pause, scale) for each in ranked]
    main.of_phases += found
    for row in breakdown.make(phase, ranked, weighed):
        row.title = f"{row.title}, in {'validation' if pause.kind is VALIDATION else 'pauses'}"
        row.ns = int(row.ns * scale)
        pause.rows.append((row, None if row.finding is None else found[row.finding]))
