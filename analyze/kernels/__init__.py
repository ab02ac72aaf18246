"""What the device ran in the window: its kinds of work, their speed, and their wait since their launch."""

from collections import Counter
from dataclasses import dataclass

from whyidle.analyze.host.stacks import Stacks
from whyidle.analyze.kernels import arithmetic, owners, peaks
from whyidle.analyze.results import MAX_ROWS, Collective, Device, GpuWork, Kernel, Latency
from whyidle.analyze.storage.database import Database


@dataclass
class DeviceWork:
    kernels: list[Kernel]
    latency: Latency | None
    gpu_work: GpuWork | None
    collectives: list[Collective]

    def spread_over(self, duration_ns: int) -> None:
        """Work out the speed of the whole step, once its length without the profiler is known."""
        if (work := self.gpu_work) and work.arithmetic:
            work.tflops = sum(row.tflops * row.device_ns for row in work.arithmetic) / max(duration_ns, 1)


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
    return DeviceWork(kernels, latency, _gpu_work(db, device), collectives)


def _gpu_work(db: Database, device: Device) -> GpuWork:
    classes = Counter({"copy": device.copy_ns, "collective": device.collective_ns})
    phases: Counter[str] = Counter()
    for category, phase, ns in db.ask("kernels/classes.by_class_and_phase").fetchall():
        classes[category] += ns
        phases[phase] += ns
    has_shapes = db.one("kernels/totals.has_shapes")
    rows = arithmetic.measure(db, peaks.find(device.name)) if has_shapes else []
    by_peak: Counter[float | None] = Counter()
    for row in rows:
        by_peak[row.peak_tflops] += row.device_ns
    return GpuWork(
        classes=dict((+classes).most_common()),
        phases=dict(phases.most_common()) if phases["backward"] else {},
        arithmetic=rows[:MAX_ROWS],
        tflops=None,
        peak_tflops=max(by_peak, key=by_peak.__getitem__, default=None),
    )
