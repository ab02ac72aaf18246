"""From the readers' tables to a Report, stage by stage."""

from whyidle.analyze import attribution, diagnosis, events, host, kernels, replay, steps
from whyidle.analyze.diagnosis.evidence import Evidence
from whyidle.analyze.readers.source import Progress
from whyidle.analyze.replay import graph
from whyidle.analyze.results import Host, Report
from whyidle.analyze.storage.database import Database

SCHEMA = 1


def run(
    db: Database, name: str, step: str | None, start: int | None, end: int | None, progress: Progress
) -> Report:
    progress("Linking launches", 0, 0)
    linked = events.link(db)

    progress("Finding causes", 0, 0)
    host_work = host.follow(db, linked)
    window = steps.choose(db, linked, host_work, step, start, end)
    attributed = attribution.attribute(db, linked, host_work, window)

    progress("Replaying", 0, 0)
    recording = graph.build(db, host_work.foreground)
    has_steps, has_device, has_input = (
        bool(window.steps),
        linked.device is not None,
        linked.spans.has("input"),
    )
    with db.meanwhile(lambda: replay.predict(recording, has_steps, has_device, has_input)) as predicting:
        device_work = kernels.describe(db)
    prediction = predicting.result()
    found = diagnosis.diagnose(Evidence(db, linked, host_work, window, attributed, prediction))

    names = [each.name for each in attributed.devices if each.device == linked.device and each.name != "GPU"]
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
        **attributed.overhead,
        kernels=device_work.kernels,
        machine=({"gpu": names[0]} if names else {}) | linked.facts_under("machine."),
        profiler=linked.facts_under("profiler.") | linked.facts_under("capture."),
        cannot_tell=found.cannot_tell,
        warnings=found.warnings,
    )
