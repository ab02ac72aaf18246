"""What the device ran in the window: its kinds of work, their speed, and their wait since their launch."""

from collections import Counter
from dataclasses import dataclass

from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.kernels import owners
from whyidle.analyze.kernels.speeds import Speeds
from whyidle.analyze.results import MAX_ROWS, Collective, Device, GpuWork, Kernel, Latency
from whyidle.analyze.storage.database import Database


@dataclass
class DeviceWork:
    kernels: list[Kernel]
    latency: Latency | None
    gpu_work: GpuWork | None
    collectives: list[Collective]
    speeds: Speeds | None = None

    def spread_over(self, duration_ns: int) -> None:
        if self.speeds and self.gpu_work:
            self.speeds.over_step(self.gpu_work, duration_ns)


def describe(db: Database, stacks: Stacks, device: Device | None) -> DeviceWork:
    """`device` is the busiest device, or None if the trace has no GPU work."""
    db.connection.register("stack_owners", owners.by_stack(stacks))
    for topic in ("totals", "classes", "inputs"):
        db.ask(f"kernels/{topic}.prepare")
    if device is None:
        return DeviceWork([], None, None, [])
    kernels = db.rows(Kernel, "kernels/totals.top", limit=MAX_ROWS)
    known = {name: rest for name, *rest in db.ask("kernels/classes.by_name").fetchall()}
    for kernel in kernels:
        kernel.category, kernel.source = known.get(kernel.name, (None, None))
    latency = next((Latency(**row.pop("depth"), **row) for row in db.dicts("kernels/totals.latency")), None)
    has_collectives = db.one("kernels/totals.has_collectives")
    collectives = db.rows(Collective, "kernels/inputs.collective_totals") if has_collectives else []
    speeds = Speeds(db, device.name)
    return DeviceWork(kernels, latency, _gpu_work(db, device, speeds), collectives, speeds)


def _gpu_work(db: Database, device: Device, speeds: Speeds) -> GpuWork:
    classes = Counter({"copy": device.copy_ns, "collective": device.collective_ns})
    phases: Counter[str] = Counter()
    for category, phase, ns in db.ask("kernels/classes.by_class_and_phase").fetchall():
        classes[category] += ns
        phases[phase] += ns
    return GpuWork(
        classes=dict((+classes).most_common()),
        phases=dict(phases.most_common()) if phases["backward"] else {},
        arithmetic=speeds.rows[:MAX_ROWS],
        tflops=None,
        peak_tflops=None,
    )
