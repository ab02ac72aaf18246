"""A host and its GPU streams, simulated, so that a trace's true answers are known without a GPU.

    sim = Simulator(seed=1, jitter=0.05)
    for _ in range(5):
        with sim.step():
            with sim.loader():
                sim.work(8 * MS)
            sim.op("aten::mm", 2 * MS)
            sim.item()
    sim.save(folder / "run.json.gz")  # or .json, .sqlite, .xplane.pb
    truth.extent(sim, 0), truth.step_ns(sim), truth.causes(sim, 0)

`programs` has whole programs, and `python -m tests.simulator` makes sample_traces/ from them.
"""

from tests.simulator import truth
from tests.simulator.machine import MS, US, Machine
from tests.simulator.torch_like import Simulator

__all__ = ["MS", "US", "Machine", "Simulator", "truth"]
