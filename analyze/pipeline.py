"""From the readers' tables to a Report, stage by stage."""

from dataclasses import dataclass

from whyidle.analyze import attribution, diagnosis, events, host, kernels, replay, steps
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.replay import graph, true_step
from whyidle.analyze.results import Host, Report
from whyidle.analyze.storage.database import Database

SCHEMA = 1


@dataclass(frozen=True)
class Request:
    """What the user said about the trace. `Trace` explains each."""

    step: str | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    step_time_ns: int | None = None


def run(db: Database, name: str, request: Request, progress: Progress) -> Report:
    progress("Linking launches", 0, 0)
    linked = events.link(db)

    progress("Finding causes", 0, 0)
    db.make_room()
    host_work = host.follow(db, linked)
    window = steps.choose(db, linked, host_work, request.step, request.start_ns, request.end_ns)
    db.make_room()
    attributed = attribution.attribute(db, linked, host_work, window)
    busiest = next((each for each in attributed.devices if each.device == linked.device), None)

    progress("Replaying", 0, 0)
    db.make_room()
    recording = graph.build(db, host_work)
    db.make_room()
    true = true_step.find(request.step_time_ns, linked.facts, window)
    has_input = linked.spans.has("input")
    with db.meanwhile(lambda: replay.predict(recording, window, attributed, true, has_input)) as predicting:
        device_work = kernels.describe(db, host_work.stacks, busiest)
    prediction = predicting.result()
    device_work.spread_over(prediction.program.duration_ns)

    db.make_room()
    evidence = Evidence(db, linked, host_work, window, attributed, device_work, prediction)
    found = diagnosis.diagnose(evidence)
    db.allow_all_memory()  # for the user's own queries, and for saving
    gpu = {"gpu": busiest.name} if busiest and busiest.name != "GPU" else {}
    return Report(
        schema=SCHEMA,
        trace=name,
        format=linked.facts.get("format", ""),
        simulated=linked.facts.get("simulated") == "true",
        rank=linked.number("rank"),
        world_size=linked.number("world_size"),
        window=window,
        verdict=found.verdict,
        findings=found.findings,
        what_if=list(prediction.what_if.values()),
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
        machine=gpu | linked.facts_under("machine."),
        profiler=linked.facts_under("profiler.") | linked.facts_under("capture."),
        cannot_tell=found.cannot_tell,
        warnings=found.warnings,
        framework=evidence.software.framework,
        unprofiled=prediction.program.unprofiled,
        gpu_work=device_work.gpu_work,
        collectives=device_work.collectives,
        run=found.run,
        replay_matches=not evidence.replay_is_rough,
    )
