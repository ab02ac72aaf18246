"""A run as TensorFlow's xplane.pb. It encodes the bytes itself, so as to share no schema with the reader."""

import re
from collections import defaultdict

from tests.simulator.machine import MAIN

LINE_START_NS = 250_000
STEPS_LINE = 0xDEADBEEF


def varint(number):
    number &= (1 << 64) - 1
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def message(*fields):
    """Encode (number, value) pairs; a value is an integer, text, or an encoded message."""
    out = []
    for number, value in fields:
        if isinstance(value, int):
            out += [varint(number << 3), varint(value)]
        else:
            data = value.encode() if isinstance(value, str) else value
            out += [varint(number << 3 | 2), varint(len(data)), data]
    return b"".join(out)


class Plane:
    def __init__(self, name, **stats):
        self.name = name
        self.lines, self.event_ids, self.stat_ids = defaultdict(list), {}, {}
        self.stats = self.encode_stats(6, stats)

    def stat_id(self, name):
        return self.stat_ids.setdefault(name, len(self.stat_ids) + 1)

    def encode_stats(self, field, stats):
        """Text goes by reference, as CUPTI's collector writes it."""
        values = {k: (7, self.stat_id(v)) if isinstance(v, str) else (4, v) for k, v in stats.items()}
        return [(field, message((1, self.stat_id(key)), value)) for key, value in values.items()]

    def add(self, line, name, start, end, display="", **stats):
        """line is (id, name)."""
        metadata = self.event_ids.setdefault((name, display), len(self.event_ids) + 1)
        times = (2, (start - LINE_START_NS) * 1000), (3, (end - start) * 1000)
        self.lines[line].append((4, message((1, metadata), *times, *self.encode_stats(4, stats))))

    def encode(self):
        return message(
            (2, self.name),
            *[
                (3, message((1, number), (2, name), (3, LINE_START_NS), *events))
                for (number, name), events in self.lines.items()
            ],
            *[
                (4, message((1, number), (2, message((1, number), (2, name), (4, display)))))
                for (name, display), number in self.event_ids.items()
            ],
            *[
                (5, message((1, number), (2, message((1, number), (2, name)))))
                for name, number in self.stat_ids.items()
            ],
            *self.stats,
        )


def space(planes, host_name="simulated-host", warnings=()):
    planes = [*planes, Plane("Task Environment", simulated="true")]
    return message(*[(1, p.encode()) for p in planes], *[(3, w) for w in warnings], (4, host_name))


def describe(activity):
    """An activity's name and the stat that tells its kind."""
    if activity.kind == "kernel":
        return activity.name, {"kernel_details": "regs:32 static_shared:0 grid:128,1,1 block:256,1,1"}
    if activity.kind == "memset":
        return "Memset", {"memset_details": f"kind:device num_bytes:{activity.bytes} async:1"}
    _, direction, source, target = re.findall(r"\w+", activity.name)
    details = f"kind_src:{source.lower()} kind_dst:{target.lower()} size:{activity.bytes} dest:0 async:1"
    if source == "Managed":
        return f"UnifiedMemory{direction.replace('to', '2')}", {"memcpy_details": details}
    return f"Memcpy{direction.replace('to', '2')}", {"memcpy_details": details}


def write(sim, path):
    host = Plane("/host:CPU")
    gpus = [Plane(f"/device:GPU:{n}", gpu_device_name=name) for n, name in enumerate(sim.machine.gpus)]
    launched = {}
    for a in sim.activities:
        name, stats = describe(a)
        if a.launch:
            stats["correlation_id"] = a.launch.correlation
            launched[a.launch.correlation] = name
        gpus[a.device].add((a.stream, f"Stream #{a.stream}(Compute)"), name, a.start, a.end, **stats)
    for span in sim.spans:
        line = (span.tid, "python3" if span.tid == MAIN else f"tf_Compute/{span.tid}")
        times = (span.start, span.end)
        if span.kind == "api":  # TensorFlow names a launch after what it launched
            name = launched.get(span.correlation, span.name)
            host.add(line, name, *times, correlation_id=span.correlation)
        elif span.kind == "python":
            host.add(line, "$" + re.sub(r"^(?:.*/)?(.*)\((\d+)\): ", r"\1:\2 ", span.name), *times)
        elif span.kind == "step":
            number = int(span.name.partition("#")[2])
            host.add(line, "train", *times, step_num=number, _r=1)
            gpus[0].add((STEPS_LINE, "Steps"), str(number), *times, step_name=f"train {number}")
        elif span.kind == "op" and re.fullmatch(r"[^:]+:\w+", span.name):  # node name, then op type
            host.add(line, span.name, *times, span.name.partition(":")[2], is_eager=0)
        elif span.kind not in ("os", "overhead"):
            host.add(line, span.name, *times)
    path.write_bytes(space([host, *gpus], sim.machine.host_name))
