"""The user's own functions and the known faults: a simulated run that has each, and a near miss."""

import pytest

from tests.chrome import call, event, kernel, write
from tests.simulator import MS, US, Simulator, truth
from tests.test_findings import adam, diagnose, finding, ids, loop, model, own_code  # noqa: F401
from whyidle.analyze import analyze

pytestmark = pytest.mark.slow

# ruff: noqa: F811


def helper(name, ops=60, sync=False, kernel=3 * US):
    def part(sim):
        with sim.frame(f"train.py(9): {name}"):
            for _ in range(ops):
                sim.op("aten::norm", kernel, host=25 * US)
                if sync:
                    sim.item()

    return part


def within(name, *parts):
    def part(sim):
        with sim.frame(f"train.py(3): {name}"):
            for each in parts:
                each(sim)

    return part


@pytest.mark.parametrize("sync", [False, True])
def test_a_costly_function_gains_what_removing_it_does(diagnose, sync):
    base = model(30 * US, layers=100, host=25 * US)
    before, after = loop(base, within("log", helper("any_name", sync=sync))), loop(base)
    first = diagnose(before).findings[0]
    assert (first.id, first.place.function, first.place.line) == ("costly_function", "any_name", 9)
    assert first.share == pytest.approx(1 - truth.duration_ns(after) / truth.duration_ns(before), abs=0.03)
    assert (".item()" in first.summary) == sync


def test_the_model_itself_is_never_the_function_to_remove(diagnose):
    halves = (helper("encode", 100, kernel=9 * US), helper("decode", 100, kernel=9 * US))
    assert ids(diagnose(loop(within("train_step", *halves)))) == ["dispatch"]


def test_a_specific_finding_goes_first_from_half_of_the_general_ones_gain(diagnose):
    base = model(10 * US, layers=100, host=25 * US)
    assert ids(diagnose(loop(base, helper("log", 90))))[:2] == ["costly_function", "dispatch"]
    assert ids(diagnose(loop(base, helper("log", 25))))[:2] == ["dispatch", "costly_function"]


def test_two_slow_functions_each_get_their_own_gain(diagnose):
    def slow(name, ns):
        return within(name, lambda sim: sim.work(ns))

    report = diagnose(loop(slow("augment", 11 * MS), slow("tokenize", 9 * MS), model(50 * US)))
    assert [(each.id, each.place.function) for each in report.findings[:2]] == [
        ("host_code", "augment"),
        ("host_code", "tokenize"),
    ]
    assert [each.share for each in report.findings[:2]] == pytest.approx([0.54, 0.44], abs=0.03)


def test_gradients_accumulated_over_tiny_batches(diagnose):
    def batch(adds):
        def part(sim):
            for _ in range(10):
                sim.op("aten::mm", 8 * US, host=25 * US, grad=("MmBackward0", [("aten::mm", 8 * US)]))

            def store():
                with sim.scope("op", "torch::autograd::AccumulateGrad"):
                    sim.op("aten::add_", 2 * US) if adds else sim.op("aten::detach")

            sim.backward(after_node=store)

        return part

    update = adam(1, foreach=True)
    report = diagnose(loop(batch(False), batch(True), batch(True), batch(True), update))
    assert "runs the model 4 times" in finding(report, "tiny_accumulated_batches").summary
    assert "tiny_accumulated_batches" not in ids(diagnose(loop(batch(True), update)))


def test_autotuning_in_every_step(diagnose):
    def convolution(tunes):
        def part(sim):
            with sim.scope("op", "aten::cudnn_convolution"):
                for _ in range(3 * tunes(sim)):
                    sim.spend(9 * MS)
                    sim.launch("trial_fprop", 300 * US)
                    sim.event_synchronize(sim.record_event())
                sim.launch("fprop", 300 * US)

        return part

    report = diagnose(loop(convolution(lambda sim: True), model()))
    assert "benchmark = False" in report.findings[0].fix and "once a step" in report.verdict.headline
    assert "autotuning" not in ids(diagnose(loop(convolution(lambda sim: sim.number == 0), model())))


def test_compiling_is_seen_through_frames_that_end_too_late(tmp_path):
    events = []
    for step in range(4):
        at = 100_000 * step
        events += [
            event("user_annotation", f"ProfilerStep#{step}", at, 100_000),
            event("user_annotation", "entire_frame_compile (dynamo_timed)", at + 10, 90_000),
            event("python_function", "torch/_dynamo/utils.py(7): timed", at + 20, 95_000),
            *(event("cpu_op", "aten::empty", at + 100 + 200 * n, 5) for n in range(440)),
        ]
        for n in range(3):
            events += [
                call(at + 96_000 + 50 * n, 5, 3 * step + n + 1),
                kernel(at + 96_010 + 50 * n, 20, 3 * step + n + 1),
            ]
    assert ids(analyze(write(tmp_path, events)))[0] == "recompiling"


@pytest.mark.parametrize(("kernel_us", "blocks"), [(50, True), (1, False)])
def test_launches_that_wait_for_their_kernels(tmp_path, kernel_us, blocks):
    # A kernel of 1 us ends within its launch call on any slow host, which is no sign of the setting.
    events = []
    for n in range(60):
        at = (kernel_us + 50) * n
        events += [call(at, kernel_us + 12, n + 1), kernel(at + 8, kernel_us, n + 1)]
    report = analyze(write(tmp_path, events))
    assert ("CUDA_LAUNCH_BLOCKING" in report.findings[0].fix) == blocks


@pytest.mark.parametrize("is_busy", [True, False])
def test_a_thread_that_holds_the_gil(tmp_path, is_busy):
    events = [event("python_function", "train.py(5): upload", 0, 200_000, tid=2)]
    for n in range(30):
        at = 5_200 * n
        other = "json/encoder.py(205): iterencode" if is_busy else "<built-in function sleep>"
        events += [
            event("python_function", f"model.py({n % 3}): layer", at, 5_190),
            event("cpu_op", "aten::mm", at + 10, 30),
            call(at + 20, 5, n + 1),
            kernel(at + 30, 20, n + 1),
            event("python_function", other, at + 100, 5_100, tid=2),
        ]
    first = analyze(write(tmp_path, events)).findings[0]
    assert ((first.id, first.place.function) == ("busy_thread", "upload")) == is_busy


@pytest.mark.parametrize("by_slices", [True, False])
def test_kernels_that_another_process_interrupts(diagnose, by_slices):
    def part(sim):
        for name in ("aten::mm", "aten::relu", "aten::add") * 6:
            extra = 2 * MS if by_slices else sim.random.randrange(600, 6000) * US  # or inputs of varying size
            sim.op(name, 300 * US + extra * (sim.random.random() < 0.2))

    report = diagnose(loop(part))
    assert ("another process" in report.verdict.headline) == by_slices


def test_gc_collect(diagnose):
    def collect(sim):
        with sim.frame("train.py(7): tidy", "<built-in function collect>"):
            sim.work(40 * MS)

    report = diagnose(loop(model(), Simulator.item, collect))
    assert (ids(report)[0], report.findings[0].place.function) == ("garbage_collection", "tidy")
    assert "host_code" not in ids(report)
