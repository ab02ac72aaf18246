"""Gives every idle nanosecond a cause and a call stack, and every call stack its costs."""

from dataclasses import dataclass

from whyidle.analyze.attribution import idle, overhead, totals
from whyidle.analyze.events import Events
from whyidle.analyze.host.timeline import HostWork
from whyidle.analyze.results import Device, Op, Step, UnusedDevice, Window
from whyidle.analyze.storage.arrays import Array
from whyidle.analyze.storage.database import Database


@dataclass
class Attribution:
    """The first four fields describe the busiest device, or the main thread if there is no device."""

    idle: Array  # by cause and innermost stack
    unseen_ns: int  # the part of `unknown` in which the device probably ran work that the trace lacks
    parts: dict[str, int]
    steps: list[Step]
    host_causes: dict[str, int]  # empty unless there is no device
    devices: list[Device]
    busiest: Device | None
    unused_devices: list[UnusedDevice]
    overhead: dict[str, list[Op]]  # the costliest rows of each table


def attribute(db: Database, events: Events, host: HostWork, window: Window) -> Attribution:
    by_stack, unseen_ns = idle.find_causes(db, host, events.device)
    overhead.measure(db, events.spans, host.stacks, by_stack.sum(axis=0))
    db.run("storage/tables")
    parts = totals.part_times(db, "attribution/idle.device_parts")
    own = parts.get(-1 if events.device is None else events.device, {})
    devices, unused = totals.by_device(db, parts, events.number("world_size"))
    return Attribution(
        idle=by_stack,
        unseen_ns=unseen_ns,
        parts=own,
        steps=totals.by_step(db, window),
        host_causes=totals.every_cause(own) if events.device is None else {},
        devices=devices,
        busiest=next((each for each in devices if each.device == events.device), None),
        unused_devices=unused,
        overhead=overhead.costliest(db),
    )
