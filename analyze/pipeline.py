"""From the readers' tables to a Report, stage by stage."""

from dataclasses import dataclass, replace

from whyidle.analyze import attribution, diagnosis, events, host, kernels, replay, steps, whole_run
from whyidle.analyze.details import flame
from whyidle.analyze.details.pictures import Pictures
from whyidle.analyze.diagnosis import throughput
from whyidle.analyze.diagnosis.evidence import Evidence, Sampled
from whyidle.analyze.diagnosis.loop import Pause
from whyidle.analyze.jobs import ranks
from whyidle.analyze.jobs.late import Job
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.replay import graph, pins, true_step
from whyidle.analyze.results import Caveat, Host, Program, Report, messages, of_kind
from whyidle.analyze.storage.database import Database
from whyidle.analyze.whole_run import course

SCHEMA = 1


@dataclass(frozen=True)
class Request:
    """What the user said about the trace. `Trace` explains each."""

    step: str | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    step_time_ns: int | None = None


def measure(db: Database, request: Request, progress: Progress, pause: Pause | None = None) -> Evidence:
    """Work out all that can be known of one trace by itself. It may be that of a `pause` of another."""
    progress("Linking launches", 0, 0)
    linked = events.link(db)

    progress("Finding causes", 0, 0)
    db.make_room()
    host_work = host.follow(db, linked)
    window = steps.choose(db, linked, host_work, request.step, request.start_ns, request.end_ns)
    db.make_room()
    attributed = attribution.attribute(db, linked, host_work, window)

    progress("Replaying", 0, 0)
    db.make_room()
    recording = graph.build(db, host_work)
    db.make_room()
    true = true_step.find(request.step_time_ns, linked.facts, window)
    stacks, has_input = host_work.stacks, linked.spans.has("input")
    sampled = Sampled(*whole_run.read(db, true_step.as_timed(linked.facts)))
    run = sampled.run
    if pause:
        sampled = Sampled(None, pause.time.lines, pause.moments_within(linked.spans.labels), pause)
    if true and (pause or true.source == "capture"):
        true = pins.pin(true, run.plain_step_ns if run else true.ns, sampled.moments, recording, stacks)
    with db.meanwhile(
        lambda: replay.predict(recording, window, attributed, true, stacks, has_input)
    ) as predicting:
        device_work = kernels.describe(db, host_work.stacks, attributed.busiest)
    db.make_room()
    evidence = Evidence(
        db, linked, host_work, window, attributed, device_work, predicting.result(), true, sampled
    )
    device_work.spread_over(evidence.duration_ns)
    return evidence


def answer(evidence: Evidence, name: str, warnings: list[Caveat], job: Job | None = None) -> Report:
    """`warnings` are about the other files beside the trace. With a `job`, the trace is its first rank."""
    linked, attributed, device_work = evidence.events, evidence.attributed, evidence.device_work
    evidence.job, evidence.input_warnings = job, warnings
    verdict, findings, breakdown, caveats, elsewhere, words = diagnosis.diagnose(evidence)
    evidence.db.allow_all_memory()  # for the user's own queries, and for saving
    gpu = attributed.busiest.name if attributed.busiest else "GPU"
    report = Report(
        schema=SCHEMA,
        trace=name,
        format=linked.facts.get("format", ""),
        simulated=linked.facts.get("simulated") == "true",
        rank=linked.number("rank"),
        world_size=linked.number("world_size"),
        window=evidence.window,
        verdict=verdict,
        findings=findings,
        what_if=[
            replace(row, share=round(evidence.loop.share(row.saving_ns), 4))
            for row in evidence.what_if.values()
        ],
        devices=attributed.devices,
        unused_devices=attributed.unused_devices,
        host=Host(attributed.host_causes),
        steps=attributed.steps,
        latency=device_work.latency,
        ops=attributed.overhead["ops"],
        ranges=attributed.overhead["ranges"],
        modules=attributed.overhead["modules"],
        functions=attributed.overhead["functions"],
        api_calls=attributed.overhead["api_calls"],
        kernels=device_work.kernels,
        machine=({} if gpu == "GPU" else {"gpu": gpu}) | linked.facts_under("machine."),
        profiler=linked.facts_under("profiler.") | linked.facts_under("capture."),
        cannot_tell=messages(caveats, "cannot_tell"),
        warnings=of_kind(caveats, "warning"),
        framework=evidence.framework,
        unprofiled=evidence.unprofiled,
        gpu_work=device_work.gpu_work,
        collectives=device_work.collectives,
        job=ranks.describe(job, linked.number("world_size")) if job else None,
        run=diagnosis.describe_run(evidence),
        replay_matches=not evidence.replay_is_rough,
        breakdown=breakdown,
        caveats=caveats,
        throughput=throughput.measure(evidence),
    )
    flames = {position: flame.of_other_code(who, time) for position, (who, time) in elsewhere.items()}
    over_time = course.follow(evidence.run, evidence.trend.readings) if evidence.run else None
    report._pictures = Pictures(over_time, job, flames)
    report._program = Program(evidence.audiences, words, linked.facts.get("origins"))
    return report
