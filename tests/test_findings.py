"""For each finding, a simulated run that must raise it and a near miss that must not."""

import itertools
from contextlib import ExitStack

import pytest

from tests.simulator import MS, US, Machine, Simulator, programs, truth
from tests.simulator.programs import MB, TORCH_FUNCTION
from whyidle.analyze import analyze

pytestmark = pytest.mark.slow

formats = pytest.mark.parametrize("suffix", ["json", "sqlite"])


@pytest.fixture
def diagnose(tmp_path):
    numbers = itertools.count()
    return lambda sim, suffix="json", **options: analyze(
        sim.save(tmp_path / f"{next(numbers)}.{suffix}", **options)
    )


def loop(*parts, steps=8, marked=True, rank=None, **machine):
    """Run each part(sim), in order, in every step. sim.number is the step."""
    sim = Simulator(Machine(**machine), seed=1, jitter=0.05)
    sim.rank = rank
    with sim.frame("train.py(60): <module>", "train.py(20): main"):
        for sim.number in range(steps):
            with sim.step(marked):
                for part in parts:
                    part(sim)
    return sim


def model(kernel=500 * US, layers=10, host=10 * US, **where):
    def part(sim):
        with sim.module("Net_0", "model.py(8): forward"):
            for name in itertools.islice(itertools.cycle(["aten::mm", "aten::relu", "aten::add"]), layers):
                sim.op(name, kernel, host=host, **where)

    return part


def load(ns):
    def part(sim):
        with sim.loader(), sim.frame("data.py(5): __getitem__"):
            sim.work(ns)

    return part


def own_code(ns):
    def part(sim):
        with sim.frame("env.py(12): step"):
            sim.work(ns, "solve_contacts", "libphysics.so")

    return part


def in_step(number, part):
    return lambda sim: part(sim) if sim.number == number else None


def ids(report):
    return [finding.id for finding in report.findings]


def alarms(report):
    """All but the advice on timers, which healthy runs get too."""
    return [each for each in ids(report) if each != "host_timing"]


def finding(report, wanted):
    assert wanted in ids(report)
    return report.findings[ids(report).index(wanted)]


def assert_healthy(report):
    assert (report.verdict.label, alarms(report)) == ("gpu_bound", [])


@formats
def test_input(diagnose, suffix):
    report = diagnose(loop(load(15 * MS), model()), suffix)
    assert (report.verdict.label, ids(report)[0]) == ("input_bound", "input")
    assert_healthy(diagnose(loop(load(4 * MS), model()), suffix))  # most of the host's time, but hidden


@formats
def test_a_range_marked_as_input(diagnose, suffix):
    def fetch(name):
        def part(sim):
            with sim.range(name):
                sim.work(15 * MS)

        return part

    assert diagnose(loop(fetch("whyidle.input: replay"), model()), suffix).verdict.label == "input_bound"
    assert diagnose(loop(fetch("replay"), model()), suffix).verdict.label == "host_code_bound"


@formats
def test_dispatch(diagnose, suffix):
    report = diagnose(loop(model(12 * US, layers=100, host=25 * US)), suffix)
    assert (report.verdict.label, ids(report)[0]) == ("launch_bound", "dispatch")
    assert_healthy(diagnose(loop(model(40 * US, layers=100, host=25 * US)), suffix))


@formats
def test_too_small_for_gpu(diagnose, suffix):
    assert "too_small_for_gpu" in ids(diagnose(programs.tiny_model(steps=12), suffix))
    report = diagnose(programs.tiny_model(steps=12, kernel_ns=14 * US), suffix)
    assert report.verdict.label == "launch_bound"
    assert "too_small_for_gpu" not in ids(report)


def printing(sim):
    with sim.frame("torch/_tensor.py(590): __repr__", "torch/_tensor_str.py(700): _str"):
        sim.item()


READS = {
    "item": Simulator.item,
    "cpu": lambda sim: sim.to_host(400),
    "nonzero": Simulator.nonzero,
    "print": printing,
}


@formats
@pytest.mark.parametrize("read", READS)
def test_a_sync_that_overlap_would_have_hidden(diagnose, suffix, read):
    def report_loss(sim):
        with sim.frame("train.py(44): report_loss"):
            READS[read](sim)

    report = diagnose(loop(model(), report_loss, own_code(4 * MS)), suffix)
    assert (report.verdict.label, ids(report)[0]) == ("sync_bound", "sync")
    assert suffix == "sqlite" or "train.py" in report.findings[0].where


@formats
def test_a_sync_on_a_gpu_that_stays_busy(diagnose, suffix):
    assert_healthy(diagnose(loop(model(), Simulator.item, own_code(50 * US)), suffix))


@formats
def test_a_sync_whose_removal_would_gain_little(diagnose, suffix):
    report = diagnose(loop(model(100 * US), Simulator.item, own_code(40 * MS)), suffix)
    assert report.verdict.label == "host_code_bound"
    assert "sync" not in ids(report)


def test_host_code(diagnose):
    report = diagnose(loop(own_code(20 * MS), model()))
    assert report.verdict.label == "host_code_bound"
    assert "env.py" in finding(report, "host_code").where
    assert_healthy(diagnose(loop(own_code(4 * MS), model())))


@pytest.mark.parametrize(("ns", "in_module"), [(200 * US, False), (900 * US, True)])
def test_many_short_calls_of_a_function_that_runs_no_op_are_host_code(diagnose, ns, in_module):
    def interleaved(sim):
        with ExitStack() as stack:
            if in_module:
                stack.enter_context(sim.module("Net_0", "model.py(8): forward"))
            for _ in range(20):
                own_code(ns)(sim)  # NumPy's operators leave no frame of their own
                sim.op("aten::mm", 20 * US)

    assert diagnose(loop(interleaved)).verdict.label == "host_code_bound"


@pytest.mark.parametrize(
    ("part", "word"),
    [
        (own_code(20 * MS), "solve_contacts"),
        (lambda sim: sim.os_call("nanosleep", 20 * MS), "sleep"),
        (lambda sim: sim.os_call("read", 20 * MS), "read"),
    ],
    ids=["computing", "sleeping", "reading"],
)
def test_with_no_annotation_samples_and_os_calls_say_what_the_host_did(diagnose, part, word):
    report = diagnose(loop(part, model()), "sqlite", nvtx=False)
    assert report.verdict.label == "host_code_bound"
    found = finding(report, "host_code")
    assert word in f"{found.summary} {found.where}"


@formats
def test_pageable_copies(diagnose, suffix):
    report = diagnose(loop(lambda sim: sim.to_device(60 * MB), model()), suffix)
    assert report.verdict.label == "transfer_bound"
    assert "pin" in finding(report, "transfer").fix
    assert_healthy(diagnose(loop(lambda sim: sim.to_device(256 << 10), model()), suffix))


@formats
def test_large_copies(diagnose, suffix):
    report = diagnose(loop(lambda sim: sim.to_device(240 * MB, pinned=True), model()), suffix)
    assert (report.verdict.label, ids(report)[0]) == ("transfer_bound", "transfer")
    beside = loop(lambda sim: sim.to_device(100 * MB, pinned=True, stream=13), model())
    assert_healthy(diagnose(beside, suffix))


@formats
def test_allocator_churn(diagnose, suffix):
    def churn(sim):
        for _ in range(8):
            sim.free(400 * US)
        for _ in range(8):
            sim.malloc(600 * US)

    report = diagnose(loop(churn, model()), suffix)
    assert (report.verdict.label, ids(report)[0]) == ("memory_bound", "memory")
    assert_healthy(diagnose(loop(model(), lambda sim: sim.malloc(600 * US)), suffix))


@formats
def test_a_quick_free_that_drains_the_queue(diagnose, suffix):
    # As empty_cache() in a loop does: cudaFree waits for the GPU, so the code after it is no longer hidden.
    before, after = (
        loop(model(), lambda sim: sim.free(50 * US), own_code(4 * MS)),
        loop(model(), own_code(4 * MS)),
    )
    gain = truth.duration_ns(before) - truth.duration_ns(after)
    savings = [f.saving_ns for f in diagnose(before, suffix).findings if f.id in ("memory", "sync")]
    assert max(savings, default=0) == pytest.approx(gain, rel=0.1)


@formats
@pytest.mark.parametrize("marked", [True, False])
def test_warmup_is_set_aside(diagnose, suffix, marked):
    def first_launch(ns):
        return in_step(0, lambda sim: sim.launch("init", 5 * US, call_ns=ns))

    report = diagnose(loop(first_launch(900 * MS), model(), steps=12, marked=marked), suffix)
    assert (report.verdict.label, alarms(report)) == ("gpu_bound", ["warmup"])
    assert report.window.duration_ns < 100 * MS
    assert_healthy(diagnose(loop(first_launch(40 * US), model(), steps=12, marked=marked), suffix))


@formats
def test_a_trace_that_is_all_warmup(diagnose, suffix):
    def cold(sim):
        sim.call("cudaFree", 700 * MS)
        for number in range(12):  # each kernel is loaded as it is first used
            sim.launch(f"kernel_{number}", 200 * US, call_ns=60 * MS)
            sim.launch(f"kernel_{number}", 200 * US)

    assert diagnose(loop(cold, steps=1, marked=False), suffix).verdict.label == "warmup"


def test_recompilation(diagnose):
    def compile_again(sim):
        with sim.scope("annotation", "_compile.compile_inner (dynamo_timed)"):
            sim.work(80 * MS)

    def cached(sim):
        with sim.scope("op", "TorchDynamo Cache Lookup"):
            sim.spend(30 * US)

    report = diagnose(loop(cached, compile_again, model()))
    assert report.verdict.label == "warmup"
    assert "compiles again once a step" in finding(report, "recompiling").summary
    assert "warm-up" not in repr([report.verdict, report.findings])
    assert_healthy(diagnose(loop(cached, model())))


def test_triton_tuning_in_every_step(diagnose):
    def tune(sim):
        with sim.frame("triton/runtime/autotuner.py(131): _bench"):
            sim.work(80 * MS)

    report = diagnose(loop(tune, model()))
    assert "Triton tunes a kernel for a new size once a step" in finding(report, "autotuning").summary


def adam(parameters, foreach=False, closure=lambda sim: None):
    def part(sim):
        with sim.optimizer():
            with sim.frame("train.py(31): closure"):
                closure(sim)
            for name in ("lerp_", "mul_", "addcmul_", "sqrt", "addcdiv_"):
                for _ in range(1 if foreach else parameters):
                    sim.op(f"aten::{'_foreach_' * foreach}{name}", 3 * US, host=12 * US)

    return part


@formats
def test_per_parameter_optimizer(diagnose, suffix):
    report = diagnose(loop(model(100 * US), adam(50), steps=5), suffix)
    assert "fused" in finding(report, "per_parameter_optimizer").fix
    assert "per_parameter_optimizer" not in ids(diagnose(loop(model(5 * US), adam(50, foreach=True)), suffix))


@formats
@pytest.mark.parametrize("modules", [True, False])
def test_an_optimizer_step_that_runs_a_closure(diagnose, suffix, modules):
    def closure(sim):
        with ExitStack() as stack:
            if modules:
                stack.enter_context(sim.module("Net_0"))
            for name in ("aten::addmm", "aten::mul", "aten::add", "aten::tanh") * 20:
                sim.op(name, 3 * US, host=12 * US, grad=("MulBackward0", [("aten::mul", 3 * US)]))
        sim.backward()

    report = diagnose(loop(adam(2, closure=closure), steps=5), suffix)
    assert report.verdict.label == "launch_bound"
    assert "per_parameter_optimizer" not in ids(report)


def test_torch_function_mode(diagnose):
    report = diagnose(programs.physics_network(default_device=True))
    assert "set_default_device" in finding(report, "torch_function_mode").fix
    assert "torch_function_mode" not in ids(diagnose(programs.physics_network(default_device=False)))


def quick_detours(sim):
    for _ in range(200):
        with sim.frame(TORCH_FUNCTION):
            sim.spend(1 * US)
            sim.op("aten::mul", 1 * US, host=2 * US)


def test_a_mode_is_found_however_much_of_the_recording_is_the_profilers(tmp_path):
    path = loop(quick_detours).save(tmp_path / "trace.json")
    report = analyze(path, step_time_ns=analyze(path).window.duration_ns // 8 // 3)
    assert finding(report, "torch_function_mode").share > 0.1


def test_two_faults_with_one_place_and_one_gain_are_both_told(diagnose):
    def library_loop(sim):
        with sim.frame("site-packages/deepxde/model.py(660): _train_sgd"), sim.optimizer():
            for name in ("lerp_", "mul_", "addcmul_", "sqrt", "addcdiv_") * 40:
                with sim.frame(TORCH_FUNCTION):
                    sim.spend(200 * US)
                    sim.op(f"aten::{name}", 1 * US)

    assert {"torch_function_mode", "per_parameter_optimizer"} <= set(ids(diagnose(loop(library_loop))))


def test_a_mode_in_a_file_of_the_users_is_not_the_default_device(diagnose):
    def detours(sim):
        for _ in range(20):
            with sim.frame("my_device.py(3): __torch_function__"):
                sim.spend(40 * US)
                sim.op("aten::mm", 5 * US)

    assert "TorchFunctionMode" in finding(diagnose(loop(detours)), "torch_function_mode").fix


def test_a_hook_with_forward_in_its_name_is_a_hook(diagnose):
    def hooked(sim):
        with sim.module("Norm_0"), sim.frame("train.py(9): forward_hook"):
            for _ in range(60):
                sim.op("aten::isnan", 2 * US)
                sim.item()

    report = diagnose(loop(model(100 * US), hooked))
    assert finding(report, "costly_function").title == "Your hook forward_hook()"


def test_a_function_of_the_users_named_empty_cache_is_not_torchs(diagnose):
    def reallocate(frame):
        def part(sim):
            with sim.frame(frame):
                for _ in range(8):
                    sim.malloc(600 * US)

        return finding(diagnose(loop(part, model(100 * US))), "memory").title

    assert reallocate("torch/cuda/memory.py(9): empty_cache") == "empty_cache() in the loop"
    assert reallocate("pool.py(9): empty_cache") == "Allocating memory"


def test_a_torch_function_mode_that_costs_nothing(diagnose):
    def hidden(sim):
        for _ in range(20):
            with sim.frame(TORCH_FUNCTION):
                sim.spend(26 * US)
                sim.op("aten::mm", 500 * US)

    assert_healthy(diagnose(loop(hidden)))


@formats
def test_exposed_communication(diagnose, suffix):
    def exposed(sim):
        model()(sim)
        sim.wait_event(sim.all_reduce(6 * MS))

    def overlapped(sim):
        reduced = sim.all_reduce(4 * MS)
        model()(sim)
        sim.wait_event(reduced)

    report = diagnose(loop(exposed, rank=(0, 2)), suffix)
    assert (report.verdict.label, ids(report)[0]) == ("communication_bound", "communication")
    assert_healthy(diagnose(loop(overlapped, rank=(0, 2)), suffix))


@pytest.mark.parametrize("suffix", ["json", "sqlite", "xplane.pb"])
def test_unused_device(diagnose, suffix):
    two = {"gpus": ("Simulated GPU",) * 2}
    report = diagnose(loop(model(), **two), suffix)
    assert (alarms(report), [d.device for d in report.unused_devices]) == (["unused_device"], [1])
    assert_healthy(diagnose(loop(model(), model(device=1), **two), suffix))


def test_another_ranks_device_is_not_unused(diagnose):
    report = diagnose(loop(model(), gpus=("Simulated GPU",) * 2, rank=(0, 2)))
    assert_healthy(report)
    assert not report.unused_devices


@formats
def test_host_timing_that_misses_the_devices_work(diagnose, suffix):
    # The host leaves each step after 0.2 ms, and the GPU needs 5 ms for it.
    assert "host_timing" in ids(diagnose(loop(model()), suffix))
    assert "host_timing" not in ids(diagnose(loop(model(), Simulator.synchronize), suffix))


@formats
def test_missing_gpu_events(diagnose, suffix):
    report = diagnose(loop(model()), suffix, activities=False)
    assert report.verdict.label in ("no_gpu_activity", "inconclusive")
    assert "device_events_missing" in ids(report)
    assert "device_events_missing" in [warning.code for warning in report.warnings]
    on_the_cpu = diagnose(loop(lambda sim: sim.op("aten::mm", host=2 * MS)), suffix)
    assert on_the_cpu.verdict.label == "no_gpu_activity"
    assert "device_events_missing" not in ids(on_the_cpu) + [warning.code for warning in on_the_cpu.warnings]


@formats
def test_gpu_events_that_stop_early_are_not_taken_for_idle_time(diagnose, suffix):
    sim = loop(model(), Simulator.item, steps=12)
    del sim.activities[len(sim.activities) // 4 :]  # the profiler's buffer filled up
    report = diagnose(sim, suffix)
    assert report.verdict.label in ("gpu_bound", "inconclusive")
    assert "device_events_missing" in [warning.code for warning in report.warnings]


@formats
def test_a_run_with_no_gpu_is_diagnosed_on_its_host_time(diagnose, suffix):
    report = diagnose(loop(load(15 * MS), lambda sim: sim.op("aten::mm", host=2 * MS)), suffix)
    assert (report.verdict.label, ids(report)[0]) == ("no_gpu_activity", "input")
    assert sum(report.host.causes.values()) == report.window.duration_ns


@formats
def test_a_device_that_is_late_for_no_reason_on_this_host(diagnose, suffix):
    report = diagnose(
        loop(lambda sim: sim.launch("gemm", 1 * MS, delay=9 * MS), Simulator.synchronize), suffix
    )
    assert report.verdict.label == "device_wait"


@formats
def test_the_profilers_own_time_is_not_blamed_on_the_program(diagnose, suffix):
    report = diagnose(loop(model(), Simulator.item, lambda sim: sim.profiler_flush(10 * MS)), suffix)
    assert report.devices[0].causes["profiler"] > 0.9 * report.devices[0].idle_ns
    assert report.verdict.label in ("gpu_bound", "inconclusive")


@formats
def test_a_trace_too_short_to_judge(diagnose, suffix):
    report = diagnose(loop(model(5 * US, layers=2), steps=1, marked=False), suffix)
    assert report.verdict.label == "inconclusive"


@formats
def test_a_trace_with_no_host_events(diagnose, suffix):
    sim = Simulator()
    for _ in range(40):
        sim.enqueue("kernel", "gemm", 1 * MS, None)
        sim.work(5 * MS)
    assert diagnose(sim, suffix).verdict.label == "inconclusive"


@pytest.mark.parametrize(
    ("suffix", "options"), [("json", {}), ("json", {"stacks": False}), ("sqlite", {"nvtx": False})]
)
@pytest.mark.parametrize("workers", [False, True])
def test_steps_are_found_without_marks(diagnose, suffix, options, workers):
    report = diagnose(programs.image_training(workers, steps=9, marked=False), suffix, **options)
    assert 7 <= report.window.steps <= 9
    assert report.window.step_ns == pytest.approx(
        truth.step_ns(programs.image_training(workers, 9)), rel=0.05
    )


def test_repeated_layers_are_not_taken_for_steps(diagnose):
    parts = (load(10 * MS), lambda sim: sim.to_device(MB), model(100 * US, layers=60), Simulator.item)
    report = diagnose(loop(*parts, marked=False))
    assert report.window.step_ns == pytest.approx(truth.step_ns(loop(*parts)), rel=0.05)


@pytest.mark.parametrize(
    "uneven",
    [
        lambda sim: sim.item() if sim.number % 5 == 4 else None,
        lambda sim: model(200 * US, layers=3 * sim.random.randrange(4))(sim),
    ],
    ids=["logs every fifth step", "sequences of varying length"],
)
def test_steps_that_differ_are_found_without_marks(diagnose, uneven):
    parts = (load(10 * MS), lambda sim: sim.to_device(MB), model(200 * US), uneven, adam(1, foreach=True))
    report = diagnose(loop(*parts, steps=17, marked=False))
    assert report.window.step_ns == pytest.approx(truth.step_ns(loop(*parts, steps=17)), rel=0.05)


def test_an_outlier_step_is_pointed_out(diagnose):
    usual = (model(), Simulator.item)
    report = diagnose(loop(*usual, in_step(6, own_code(60 * MS)), steps=12))
    assert [number for number, step in enumerate(report.steps) if step.outlier] == [6]
    assert not any(step.outlier for step in diagnose(loop(*usual, steps=12)).steps)


def costly_backward(sim):
    with sim.module("Plain_0"):
        sim.op("aten::mm", 150 * US, grad=("MmBackward0", [("aten::mm", 150 * US)]))
    with sim.module("Costly_0"):
        sim.op("aten::index", 50 * US, grad=("IndexBackward0", [("aten::add_", 1 * US)] * 100))
    sim.backward()


@formats
def test_a_backward_op_is_placed_in_its_forward_module(diagnose, suffix):
    report = diagnose(loop(costly_backward), suffix)
    assert report.verdict.label == "launch_bound"  # the waiting main thread is not to blame
    assert finding(report, "dispatch").place.module == "nn.Module: Costly_0"


@formats
def test_a_modules_idle_time_includes_its_backward_ops(diagnose, suffix):
    report = diagnose(loop(costly_backward), suffix)
    idle = {module.name: module.idle_ns for module in report.modules}
    assert idle["nn.Module: Costly_0"] > 0.7 * report.devices[0].idle_ns


def test_it_says_what_will_not_help(diagnose):
    assert "TF32" in str(diagnose(loop(own_code(20 * MS), model(50 * US))).verdict.will_not_help)
    assert "TF32" not in str(diagnose(loop(model())).verdict.will_not_help)
