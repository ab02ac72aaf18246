"""Seeded programs that mix everything that the simulator can do."""

import random

from tests.simulator import MS, US, Machine, Simulator


def random_program(seed, short_queues=True):
    choose = random.Random(seed)
    devices = choose.choice([1, 1, 2])
    machine = Machine(
        gpus=("Simulated GPU",) * devices,
        queue=choose.choice([3 if short_queues else 1024, 1024, 1024]),
        latency_ns=choose.choice([0, 2 * US, 9 * US]),
        spacing_ns=choose.choice([0, 1 * US]),
    )
    sim = Simulator(machine, seed, jitter=0.3)
    events = [0]

    def length():
        return choose.choice([0, 2 * US, 30 * US, 400 * US, 2 * MS])

    def where():
        return {"device": choose.randrange(devices), "stream": choose.choice([7, 7, 13])}

    def forward():
        with sim.module(f"Block_{choose.randrange(3)}", "model.py(9): forward"):
            grad = ("MulBackward0", [("aten::mul", length())])
            sim.op("aten::mm", length(), length(), grad=grad, **where())

    def load():
        with sim.loader():
            sim.work(length())

    def simulate():
        with sim.frame("env.py(3): step"):
            sim.work(2 * MS)

    actions = [
        *[forward] * 4,
        load,
        simulate,
        sim.backward,
        sim.item,
        sim.synchronize,
        sim.malloc,
        sim.free,
        lambda: sim.op("aten::view"),
        lambda: sim.memset(4096, **where()),
        lambda: sim.to_device(choose.choice([64, 4 << 20]), pinned=choose.random() < 0.5, **where()),
        lambda: sim.to_host(choose.choice([64, 4 << 20])),
        lambda: sim.launch_graph([("fused", length()) for _ in range(3)], **where()),
        lambda: events.append(sim.record_event(**where())),
        lambda: sim.wait_event(events[-1], **where()),
        lambda: sim.event_synchronize(events[-1]),
        lambda: events.append(sim.all_reduce(length())),
    ]
    with sim.frame("train.py(1): <module>"):
        # The last step repeats the first, so that the first is never start-up, which would be set aside.
        for plan in (0, *range(1, choose.randint(2, 5)), 0):
            choose.seed(f"{seed} {plan}")
            with sim.step():
                for device in range(devices):
                    sim.op("aten::add", 50 * US, device=device)
                for action in choose.choices(actions, k=choose.randint(5, 25)):
                    action()
        for device in range(devices):
            sim.synchronize(device)
    return sim
