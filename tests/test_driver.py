"""What the driver does unasked: it migrates managed memory, and on Windows it submits launches in batches."""

import pytest

from tests.chrome import codes, ids
from tests.simulator import MS, US, Simulator
from whyidle.analyze import analyze

pytestmark = pytest.mark.slow


def managed(pages, kernel_ns=1 * MS, host_ns=100 * US):
    """In each step a kernel stalls for some pages, each for 100 us, and the CPU then takes them back."""
    sim = Simulator()
    for _ in range(5):
        with sim.step():
            kernel = sim.launch("update", kernel_ns + pages * 100 * US)
            for page in range(pages):
                sim.migrate("HtoD", kernel.start + 1 + page * 100 * US, 100 * US)
            sim.synchronize()
            for _ in range(pages):
                sim.migrate("DtoH", sim.now, 100 * US)
                sim.work(101 * US)
            sim.work(host_ns)
    return sim


@pytest.mark.parametrize("suffix", ["sqlite", "xplane.pb"])
def test_pages_that_go_back_and_forth(tmp_path, suffix):
    report = analyze(managed(40).save(tmp_path / f"a.{suffix}"))
    assert (report.verdict.label, ids(report)[0], codes(report)) == ("transfer_bound", "page_migrations", [])
    assert report.devices[0].causes.get("unknown", 0) == 0
    gain = 1 - managed(0).now / managed(40).now
    assert report.findings[0].share == pytest.approx(gain, abs=0.03)
    assert "pin" not in repr(report.findings)


def test_a_few_pages_do_not_hide_the_cause(tmp_path):
    report = analyze(managed(1, host_ns=20 * MS).save(tmp_path / "a.sqlite"))
    assert report.verdict.label == "host_code_bound" and "page_migrations" not in ids(report)


class Batching(Simulator):
    """Launches are held until there are `size` of them, or a copy comes."""

    def __init__(self, size):
        super().__init__()
        self.size, self.held, self.free_at = size, [], 0

    def enqueue(self, kind, *arguments, **more):
        self.held.append(activity := super().enqueue(kind, *arguments, **more))
        if len(self.held) == self.size or kind == "memcpy":
            for each in self.held:
                start = max(self.now + self.machine.latency_ns, self.free_at + self.machine.spacing_ns)
                each.start, each.end = start, start + each.end - each.start
                self.free_at = self._free[each.device, each.stream] = each.end
            self.held = []
        return activity


def batched(size, kernel_ns=10 * US, item=False, load=0):
    sim = Batching(size)
    for _ in range(6):
        with sim.step():
            if load:
                with sim.loader():
                    sim.work(load)
            for number in range(36):
                sim.op(f"aten::op{number % 5}", kernel_ns, host=60 * US)
            if item:
                sim.item()
    return sim


@pytest.mark.parametrize(
    ("program", "step_time_ns", "label"),
    [
        ({}, None, "launch_bound"),
        ({"item": True}, None, "launch_bound"),
        ({"item": True}, 2100 * US, "launch_bound"),
        ({"load": 5 * MS}, 7 * MS, "input_bound"),
    ],
)
def test_batches_that_cost_little_do_not_hide_the_cause(tmp_path, program, step_time_ns, label):
    report = analyze(batched(12, **program).save(tmp_path / "a.json"), step_time_ns=step_time_ns)
    assert report.verdict.label == label and "device_wait" not in ids(report)
    assert "submits launches in batches" in " ".join(report.verdict.notes)
    scenario = {"dispatch": "cuda_graphs", "input": "no_input_wait"}
    replayed = {row.scenario: row.saving_ns for row in report.what_if}
    assert all(0 < each.saving_ns <= replayed[scenario[each.id]] for each in report.findings)


def test_batches_that_do_cost_promise_only_that(tmp_path):
    held, prompt = (batched(size, 50 * US, item=True) for size in (30, 1))
    report = analyze(held.save(tmp_path / "a.json"))
    assert (report.verdict.label, ids(report)[0]) == ("device_wait", "device_wait")
    assert report.findings[0].saving_ns == pytest.approx(held.now - prompt.now, rel=0.03)
    assert report.findings[0].saving_ns < 0.8 * report.devices[0].causes["device_wait"]
