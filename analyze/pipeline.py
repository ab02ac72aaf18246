"""From the readers' tables to a Report, stage by stage."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from whyidle.analyze import attribution, diagnosis, events, kernels, readers, replay, whole_run
from whyidle.analyze.details import flame
from whyidle.analyze.details.pictures import Pictures
from whyidle.analyze.diagnosis import notebook, throughput
from whyidle.analyze.diagnosis.evidence import Evidence, Measured
from whyidle.analyze.diagnosis.loop import Loop, Phase, kind_of
from whyidle.analyze.host.timeline import HostWork
from whyidle.analyze.jobs import ranks
from whyidle.analyze.readers import capture
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.replay import from_samples, graph, pins, time_slices, true_step
from whyidle.analyze.replay.engine import Replay
from whyidle.analyze.results import Host, Program, Report, messages, of_kind
from whyidle.analyze.results.parts import SLOW_STEPS, STEPS
from whyidle.analyze.steps.window import WindowFinder
from whyidle.analyze.storage.database import Database
from whyidle.analyze.storage.errors import TraceError
from whyidle.analyze.whole_run import Sampled, course
from whyidle.analyze.whole_run.run import Part

SCHEMA = 1
# Steps that the run's clock hardly saw still count for this share of the loop.
LEAST_STEP_SHARE = 0.001


@dataclass(frozen=True)
class Request:
    """What the user said about the trace. `Trace` explains each."""

    step: str | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    step_time_ns: int | None = None


@contextlib.contextmanager
def measure(db: Database, request: Request, progress: Progress) -> Iterator[Loop]:
    """Work out all that can be known of one trace. The traces of its other phases stay open meanwhile."""
    progress("Linking launches", 0, 0)
    linked = events.link(db)
    has_ranks = (linked.number("world_size") or 1) > 1
    sampled = whole_run.read(db, true_step.as_timed(linked.facts), linked.device is not None, has_ranks)
    measured = _measure_trace(db, linked, request, sampled, progress)
    others = list(_other_phases(measured, sampled))
    steps_ns = measured.program.duration_ns
    main = Evidence(measured, sampled, STEPS, steps_ns + sum(phase.ns for phase in others))
    own = Part("steps", moments=sampled.moments)
    own.add(sampled.stacks.total(), sampled.stacks)
    with contextlib.ExitStack() as databases:
        others = [_with_trace(phase, main, databases, progress) for phase in others]
        yield Loop(main, [Phase(STEPS, steps_ns, own, main), *others])


def _measure_trace(
    db: Database, linked: events.Events, request: Request, sampled: Sampled, progress: Progress
) -> Measured:
    progress("Finding causes", 0, 0)
    host_work = HostWork(db, linked)
    paused_ns = sampled.run.paused_step_ns if sampled.run else math.inf
    window = WindowFinder(db, linked, host_work, paused_ns).choose(
        request.step, request.start_ns, request.end_ns
    )
    with db.session() as aside, db.meanwhile(lambda: Replay(graph.build(aside, host_work))) as building:
        attributed = attribution.attribute(db, linked, host_work, window)

    progress("Replaying", 0, 0)
    recording = building.result()
    stacks, has_input = host_work.stacks, linked.spans.has("input")
    true = true_step.find(request.step_time_ns, linked.facts, window, sampled.run)
    if true and window.steps:
        is_sampled = true.source == "capture" or not sampled.run
        true = replace(true, evened_out=time_slices.even_out(linked, recording.graph, stacks))
        true = pins.pin(true, sampled.moments if is_sampled else [], recording.graph, stacks)
    with db.meanwhile(
        lambda: replay.predict(recording, window, attributed, true, stacks, has_input)
    ) as predicting:
        device_work = kernels.describe(db, stacks, attributed.busiest)
    recorded, program, what_if = predicting.result()
    if linked.has_only_samples and sampled.stacks.total():
        program, what_if = from_samples.follow(program, what_if, sampled.stacks, window.steps or 0)
    device_work.spread_over(program.duration_ns)
    return Measured(db, linked, host_work, window, attributed, device_work, recorded, program, what_if, true)


def _other_phases(measured: Measured, sampled: Sampled) -> Iterator[Phase]:
    """The phases besides the steps, whose times stand to the window as they do to the steps in the run."""
    run, true = sampled.run, measured.true_step
    if not run or not run.mean_step_ns:
        return
    step_ns = max(run.step_ns, LEAST_STEP_SHARE * run.mean_step_ns)
    times = [(kind_of(part), run.per_step(part.ns), part) for part in run.parts if part.kind]
    if true and true.run and measured.program.unprofiled:
        step_ns = true.ns
        # Of what the run's steps take beyond the trace's, some may be in code that the samples can name.
        untraced, slower_ns = pins.untraced(run, measured.host.stacks), run.step_ns - true.ns
        named, named_ns = Part("steps"), min(untraced.total(), slower_ns)
        named.add(named_ns * run.facts.steps, untraced)
        times += [(SLOW_STEPS, named_ns, named), (SLOW_STEPS, slower_ns - named_ns, Part("steps"))]
    for kind, ns, part in times:
        if ns > 0:
            yield Phase(kind, round(ns * measured.program.duration_ns / step_ns), part)


def _with_trace(phase: Phase, main: Evidence, databases: contextlib.ExitStack, progress: Progress) -> Phase:
    """A few calls of the model stand for that part of the phase which runs the same functions."""
    if not phase.sampled.profile or not phase.ns:
        return phase
    call_ns, trace = phase.sampled.profile
    db = databases.enter_context(contextlib.closing(Database.for_file(len(trace), main.db.threads)))
    try:
        (file := db.scratch / "phase").write_bytes(trace)
        readers.load(db, file)
        db.insert("raw_modules", main.db.ask("events/frames.modules").fetchall())
        db.facts({key: value for key, value in main.facts.items() if key.startswith("machine.")})
        linked = events.link(db)
        moments = pins.within(phase.sampled.moments, linked.spans.labels)
        sampled = Sampled(None, main.trend, phase.time.lines, moments)
        measured = _measure_trace(db, linked, Request(step_time_ns=max(call_ns, 1)), sampled, progress)
    except TraceError as error:
        return replace(phase, fault=str(error))
    covered = sum(each.ns for each in moments) / max(sum(each.ns for each in phase.sampled.moments), 1)
    if not covered or not measured.program.duration_ns:
        return phase
    loop_ns = round(measured.program.duration_ns * main.loop_ns / (covered * phase.ns))
    traced = replace(phase, evidence=Evidence(measured, sampled, phase.kind, loop_ns))
    return phase if traced.balance.weakness else traced


def answer(loop: Loop, name: str) -> Report:
    """The report on a loop. If the loop has a job, the trace is that job's first rank."""
    evidence, job = loop.steps, loop.job
    linked, attributed, device_work = evidence.events, evidence.attributed, evidence.device_work
    verdict, findings, breakdown, caveats, elsewhere, words = diagnosis.diagnose(loop)
    made = capture.made_from(linked.facts)
    if made and made.in_notebook:
        verdict, findings, caveats = map(notebook.without_commands, (verdict, findings, caveats))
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
            replace(row, share=round(evidence.of_loop(row.saving_ns), 4)) for row in evidence.what_if.values()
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
        true_step_ns=loop.true_step_ns,
        made=made,
    )
    flames = {position: flame.of_other_code(who, time) for position, (who, time) in elsewhere.items()}
    over_time = course.follow(evidence.run, evidence.trend.readings) if evidence.run else None
    report._pictures = Pictures(over_time, job, flames)
    report._program = Program(evidence.audiences, words, evidence.origins)
    return report
