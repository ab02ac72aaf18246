"""Each scenario's prediction, against running the simulated program again with that change made."""

import functools
from contextlib import ExitStack

import pytest

from tests.simulator import MS, US, Machine, Simulator, truth
from whyidle.analyze import analyze

pytestmark = pytest.mark.slow

# Arguments for loop(). Their limits differ, so each change helps some programs and not others.
PROGRAMS = {
    "slow input": {"load": 12 * MS, "kernel": 200 * US},
    "input half hidden": {"load": 9 * MS, "kernel": 200 * US, "syncs": False},
    "tiny kernels": {"kernel": 4 * US},
    "small kernels": {"kernel": 8 * US},
    "syncs that stop overlap": {"kernel": 150 * US, "logging": 4 * MS},
    "busy GPU": {"load": 1 * MS, "kernel": 500 * US, "syncs": False},
    "full queue": {"load": 1 * MS, "kernel": 300 * US, "syncs": False, "queue": 16},
    "pageable copies": {"load": 1 * MS, "kernel": 100 * US, "upload": 12 << 20},
    "collectives": {"load": 1 * MS, "kernel": 100 * US, "reduce": 3 * MS},
    "two streams": {"load": 1 * MS, "kernel": 100 * US, "side": 3 * MS},
}
CHANGES = {
    "as_recorded": {},
    "no_input_wait": {"load": 0},
    "no_syncs": {"syncs": False},
    "cuda_graphs": {"graph": True},
    "host_2x": {"host_speed": 2},
    "gpu_2x": {"gpu_speed": 2},
}


def loop(kernel, load=0, logging=0, side=0, upload=0, reduce=0, syncs=True, graph=False, **machine):
    sim = Simulator(Machine(pinned_gb_s=Machine.pageable_gb_s, **machine), seed=1, jitter=0.03)
    for _ in range(10):
        with sim.step():
            if load:
                with sim.loader():
                    sim.work(load)
            if upload:  # without syncs, it comes from pinned memory and does not block
                sim.to_device(upload, pinned=not syncs)
            if side:  # the model needs the result of a kernel on another stream
                sim.wait_event(sim.record_event(), stream=13)
                sim.op("aten::embedding", side, stream=13)
                sim.wait_event(sim.record_event(stream=13))
            with ExitStack() as stack:
                if graph:
                    stack.enter_context(sim.graph())
                for _ in range(20):
                    sim.op("aten::mm", kernel, host=20 * US, grad=("MmBackward0", [("aten::mm", kernel)]))
                sim.backward()
            if reduce:
                sim.wait_event(sim.all_reduce(reduce))
            if syncs:
                sim.item()
            if logging:
                with sim.frame("train.py(40): log"):
                    sim.work(logging)
    return sim


@pytest.fixture(scope="module")
def report_of(tmp_path_factory):
    @functools.cache
    def report_of(program, suffix):
        return analyze(loop(**PROGRAMS[program]).save(tmp_path_factory.mktemp("run") / f"run.{suffix}"))

    return report_of


@pytest.mark.parametrize("scenario", CHANGES)
@pytest.mark.parametrize("suffix", ["json", "sqlite"])
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.thorough(after=36)
def test_a_prediction_meets_the_changed_program(report_of, program, suffix, scenario):
    predicted = next(w for w in report_of(program, suffix).what_if if w.scenario == scenario)
    changed = loop(**PROGRAMS[program] | CHANGES[scenario])
    tolerance = 0.01 if scenario == "as_recorded" else 0.1
    assert predicted.step_ns == pytest.approx(truth.step_ns(changed), rel=tolerance)
    assert predicted.duration_ns == pytest.approx(truth.duration_ns(changed), rel=tolerance)


@pytest.mark.parametrize(
    ("program", "finding", "scenario"),
    [
        ("slow input", "input", "no_input_wait"),
        ("small kernels", "dispatch", "cuda_graphs"),
        ("syncs that stop overlap", "sync", "no_syncs"),
    ],
)
def test_a_findings_gain_is_what_its_fix_gains(report_of, program, finding, scenario):
    before, after = loop(**PROGRAMS[program]), loop(**PROGRAMS[program] | CHANGES[scenario])
    saving = next(f.saving_ns for f in report_of(program, "json").findings if f.id == finding)
    assert saving == pytest.approx(truth.duration_ns(before) - truth.duration_ns(after), rel=0.1)
