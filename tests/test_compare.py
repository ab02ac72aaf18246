"""Comparisons of simulated runs, whose differences are known, and of public traces."""

import functools
import itertools
import json
import random

import pytest

from tests import parts
from tests.simulator import MS, US, Machine, Simulator, programs
from whyidle.analyze import compare
from whyidle.analyze.comparison import names
from whyidle.analyze.comparison import parts as arithmetic
from whyidle.analyze.comparison.run import Cost

pytestmark = pytest.mark.slow
FAST, SLOW = (parts.SAMPLES / f"simulated_two_machines_{name}.json.gz" for name in ("fast", "slow"))
OPS = [f"aten::{name}" for name in ("mm", "relu", "add", "mul", "tanh", "sum")]
TABLES = ("ops", "modules", "functions", "ranges", "api_calls", "kernels")


def loop(
    kernel=5 * US,
    host=50 * US,
    ops=OPS * 2,
    steps=8,
    marked=True,
    also=None,
    seed=1,
    jitter=0.03,
    layer="Net_0",
    **machine,
):
    sim = Simulator(Machine(**machine), seed=seed, jitter=jitter)
    for _ in range(steps):
        with sim.step(marked), sim.range("iteration"), sim.module(layer, "model.py(8): forward"):
            for name in ops:
                sim.op(name, *[kernel] * bool(kernel), host=host)
            if also:
                also(sim)
    return sim


@pytest.fixture
def versus(tmp_path):
    numbers = itertools.count()

    def compare_runs(a, b, suffixes=("json", "json"), step=None, **options):
        a = a.save(tmp_path / f"{next(numbers)}.{suffixes[0]}")
        result = compare(a, b.save(tmp_path / f"{next(numbers)}.{suffixes[1]}", **options), step=step)
        assert_adds_up(result)
        return result

    return compare_runs


def assert_adds_up(c):
    assert (sum(p.a_ns for p in c.parts), sum(p.b_ns for p in c.parts)) == (c.a_ns, c.b_ns)
    judged = c.judged
    assert [sum(p.a_ns for p in judged.parts), sum(p.b_ns for p in judged.parts)] == [
        judged.a_ns,
        judged.b_ns,
    ]
    key = "step_ns" if c.unit == "step" else "duration_ns"
    assert (c.a_ns, c.b_ns) == (getattr(c.a.window, key), getattr(c.b.window, key))


def codes(notices):
    return [notice.code for notice in notices]


def row(rows, name):
    return next(each for each in rows if each.name == name)


def test_the_median_step_adds_up_in_integers():
    draw = random.Random(0)
    for _ in range(300):
        steps = [{part: draw.randrange(9) for part in "abcde"} for _ in range(draw.randint(1, 6))]
        ordered = sorted(steps, key=lambda step: sum(step.values()))
        low, high = ordered[(len(steps) - 1) // 2], ordered[len(steps) // 2]
        median = arithmetic.median_step(steps)
        assert median.total() == round((sum(low.values()) + sum(high.values())) / 2)
        assert all(abs(2 * median[part] - low[part] - high[part]) <= 1 for part in "abcde")


@pytest.mark.parametrize("steps", [3, 6, 30])
def test_noise_is_seldom_called_a_difference_and_a_difference_seldom_noise(steps):
    draw = random.Random(steps)

    def called_different(shift):
        a, b = ([round(draw.gauss(mean, 50)) for _ in range(steps)] for mean in (1000, 1000 + shift))
        return abs(sorted(a)[steps // 2] - sorted(b)[steps // 2]) > arithmetic.noise(a, b)

    assert sum(called_different(0) for _ in range(500)) < 40
    assert sum(called_different(300) for _ in range(500)) > 425


def test_two_machines():
    c = compare(FAST, SLOW)
    assert_adds_up(c)
    assert c.parts[0].part == "dispatch"
    assert "3.4 times slower" in c.headline and "the CPU, not the GPU" in c.headline
    assert c.host_factor == pytest.approx(1 / 0.8, rel=0.03)
    assert {"torch_function_mode", "slower_cpu", "faster_gpu_waits"} <= set(codes(c.notes))
    assert (c.functions[0].name, c.functions[0].only) == ("torch/utils/_device.py: __torch_function__", "b")
    assert [setting.key for setting in c.environment] == ["gpu", "cuda", "cuda_driver", "host"]
    assert not c.warnings


def test_lengths_and_noise_make_no_difference(versus):
    c = versus(loop(steps=7, jitter=0.3), loop(steps=20, seed=2, jitter=0.3))
    assert c.a_ns != c.b_ns and c.within_noise and c.headline.startswith("No clear difference")
    assert all(op.a_calls == op.b_calls == 2 for op in c.ops)
    assert not c.warnings and c.host_factor is None


def test_one_step_cannot_rule_out_noise(versus):
    c = versus(loop(steps=1), loop(steps=1, host=60 * US))
    assert c.within_noise is None and "too few steps" in c.headline


def test_more_calls_are_told_from_slower_calls(versus):
    c = versus(
        loop(also=lambda sim: sim.op("aten::cat", host=100 * US)),
        loop(ops=[*OPS * 2, "aten::mm"], also=lambda sim: sim.op("aten::cat", host=200 * US)),
    )
    more, slower = row(c.ops, "aten::mm"), row(c.ops, "aten::cat")
    assert more.more_calls_ns == pytest.approx(55 * US, rel=0.05) and abs(more.slower_calls_ns) < 3 * US
    assert slower.slower_calls_ns == pytest.approx(100 * US, rel=0.05) and slower.more_calls_ns == 0
    assert c.host_factor is None


def test_a_faster_run_with_less_gpu_use_has_improved(versus):
    c = versus(loop(kernel=200 * US), loop(kernel=200 * US, gpu_speed=5))
    assert "faster" in c.headline and "the GPU, not the CPU" in c.headline
    assert "faster_with_less_use" in codes(c.notes)


def test_slower_kernels_behind_a_slower_host_are_not_blamed(versus):
    c = versus(loop(kernel=10 * US), loop(kernel=40 * US, host_speed=0.85))
    assert c.parts[0].part == "compute"
    assert "the difference is in the CPU." in c.headline.replace("The d", "the d")
    assert "B's GPU also computes" in c.headline and "time to spare" in c.headline


def test_kernels_match_through_the_op_that_both_vendors_have(versus):
    def convolve(inner, *kernels):
        def part(sim):
            with sim.scope("op", "aten::convolution"):
                sim.op(inner, *kernels, kernel=f"{inner[6:]}_kernel")

        return loop(also=part)

    c = versus(convolve("aten::cudnn_convolution", MS), convolve("aten::miopen_convolution", MS, MS))
    top = c.kernels[0]
    assert (top.name, top.a_calls, top.b_calls, top.more_calls_ns) == ("aten::convolution", 1, 1, 0)
    assert (top.a_kernels, top.b_kernels) == (["cudnn_convolution_kernel"], ["miopen_convolution_kernel"])


def test_functions_match_across_systems(versus):
    def calling(*frames):
        def part(sim):
            for frame in frames:
                with sim.frame(frame):
                    sim.work(20 * US)

        return loop(also=part)

    c = versus(
        calling(r"D:\My Code\data.py(3): load", r"C:\env\Lib\site-packages\gym\core.py(9): step"),
        calling("/srv/app/data.py(31): load", "gym/core.py(12): step", "log.py(1): write"),
    )
    assert [(each.name, each.only) for each in c.functions if each.only] == [("log.py: write", "b")]
    assert row(c.functions, "gym/core.py: step").a_calls == 1


def test_files_of_one_name_pair_by_their_folders():
    a = {
        "/x/enc/net.py(1): f": Cost(1, 1),
        "/x/dec/net.py(1): f": Cost(1, 2),
        "p/__init__.py(1): g": Cost(1, 3),
    }
    b = {"dec/net.py(7): f": Cost(1, 2), "enc/net.py(7): f": Cost(1, 1), "q/__init__.py(1): g": Cost(1, 3)}
    old, new = names._match_frames(a, b)
    assert {name: old[name].ns for name in old if new.get(name) == old[name]} == {
        "enc/net.py: f": 1,
        "dec/net.py: f": 2,
    }


def test_a_thread_that_sleeps_in_the_background_is_left_out(versus):
    def with_sleeper(host):
        sim = loop(host=host)
        with sim.span("python", "monitor.py(3): watch") as span:
            span.tid, span.start = 99, 1 * MS
        return sim

    c = versus(with_sleeper(50 * US), with_sleeper(90 * US))
    assert c.functions and not any("watch" in each.name for each in c.functions)


@pytest.mark.parametrize("suffix", ["sqlite", "xplane.pb"])
def test_one_run_in_two_formats(versus, suffix):
    c = versus(programs.image_training(), programs.image_training(), ("json", suffix))
    assert c.b_ns == pytest.approx(c.a_ns, rel=0.01)
    assert c.comparable and "profiler_settings_differ" in codes(c.warnings)
    assert not any(kernel.only for kernel in c.kernels if kernel.a_ns + kernel.b_ns > MS)


def test_stacks_on_one_side_are_a_setting_and_not_new_code(versus):
    c = versus(loop(), loop(), stacks=False)
    assert codes(c.warnings) == ["profiler_settings_differ"] and not c.functions
    assert [(s.key, s.a, s.b) for s in c.environment] == [("profiler.with_stack", "on", "off")]


def test_a_cpu_that_beats_a_gpu(versus):
    c = versus(loop(kernel=0, host=10 * US), loop(kernel=2 * US, host=25 * US))
    assert "slower" in c.headline and "A shows no GPU activity" in c.headline
    assert "costs more than it saves" in c.notes[codes(c.notes).index("one_side_without_gpu")].message
    assert c.host_factor is None and not c.warnings


def test_without_steps_whole_windows_are_compared(versus):
    c = versus(loop(), loop(ops=OPS, steps=1, marked=False))
    assert (c.unit, c.comparable) == ("trace", False)
    assert c.headline.startswith("Cannot tell") and "No steps were found in B" in c.warnings[0].message
    same_work = versus(*(loop(ops=OPS, steps=1, marked=False, host=ns) for ns in (50 * US, 150 * US)))
    assert same_work.comparable and "whole recording" in same_work.headline


def test_a_repeat_that_is_another_unit_of_work_is_doubted_until_step_names_it(versus):
    def twice(sim):
        for name in OPS:
            sim.op(name, 5 * US, host=50 * US)

    a, b = loop(ops=OPS, also=twice), loop(ops=OPS, also=twice, marked=False)
    c = versus(a, b)
    assert not c.comparable and c.headline.startswith("Cannot tell")
    assert "2 times as often" in c.warnings[0].message and "--step" in c.warnings[0].message
    named = versus(a, b, step="iteration")
    assert named.comparable and named.within_noise


def test_another_batch_size_and_lost_events_are_warned_of(versus):
    small, large = (loop(also=lambda sim, size=size: sim.to_device(size << 20)) for size in (1, 2))
    c = versus(small, large)
    assert "batch size" in c.warnings[0].message and c.headline.startswith("Though the workloads")
    assert versus(*[loop(ops=OPS, steps=1, marked=False)] * 2).headline.startswith("No difference")
    assert "B has lost events" in versus(loop(), loop(), activities=False).headline


def test_two_provisos_make_one_sentence(versus):
    small, large = (loop(steps=2, also=lambda sim, size=size: sim.to_device(size << 20)) for size in (1, 2))
    opening = "Though the workloads seem to differ, and with too few steps to rule out noise, B is"
    assert versus(small, large).headline.startswith(opening)


@pytest.mark.parametrize(("gpu_speed", "host_speed", "first"), [(1, 0.1, "cpu"), (0.1, 1, "gpu")])
def test_machines_differ_most_relevant_first(tmp_path, gpu_speed, host_speed, first):
    runs = {"a": loop(kernel=50 * US), "b": loop(kernel=50 * US, gpu_speed=gpu_speed, host_speed=host_speed)}
    for number, (name, sim) in enumerate(runs.items()):
        (tmp_path / name).mkdir()
        sim.save(tmp_path / name / "t.json")
        machine = {"cpu": name, "gpu": name, "os": "same", "speed_probe_ns": 1000 + number}
        machine |= {"env.OMP_NUM_THREADS": 1} if number else {}
        capture = {"version": 1, "engine": "torch", "machine": machine, "traces": [{"file": "t.json"}]}
        (tmp_path / name / "capture.json").write_text(json.dumps(capture))
    found = {s.key: (s.a, s.b) for s in compare(tmp_path / "a", tmp_path / "b").environment}
    assert next(iter(found)) == first
    assert found == {"cpu": ("a", "b"), "gpu": ("a", "b"), "env.OMP_NUM_THREADS": ("none", "1")}


@functools.cache
def public(a, b):
    c = compare(*(parts.shared("corpus") / "torch" / f"{name}.json.gz" for name in (a, b)))
    assert_adds_up(c)
    return c


@pytest.mark.parametrize(
    ("a", "b", "part", "place"),
    [
        ("resnet50_workers0", "resnet50_workers4", "input", "CPU"),
        ("mlp_eager_rtx5080", "mlp_graph_rtx5080", "dispatch", "CPU"),
        ("bert_h100", "bert_mi300", "dispatch", "CPU"),
        ("qwen_h100", "qwen_mi300", "compute", "GPU"),
    ],
)
@pytest.mark.thorough(after=1)
def test_public_pairs(a, b, part, place):
    c = public(a, b)
    assert c.parts[0].part == part and f"the difference is in the {place}" in c.headline
    assert c.comparable and "workloads_differ" not in codes(c.warnings)
    assert sum(k.a_ns + k.b_ns for k in c.kernels if k.only) < 0.05 * c.a_ns


def test_a_trace_against_itself():
    c = public("bert_h100", "bert_h100")
    assert c.headline.startswith("No difference") and not (c.notes or c.warnings or c.environment)
    assert all(p.a_ns == p.b_ns for p in c.parts)
    assert {(r.only, r.more_calls_ns, r.slower_calls_ns) for t in TABLES for r in getattr(c, t)} == {
        (None, 0, 0)
    }


@pytest.mark.parametrize("pair", [("bert_h100", "bert_mi300"), ("mlp_eager_rtx5080", "mlp_graph_rtx5080")])
def test_swapping_the_sides_only_changes_signs(pair):
    c, back = public(*pair), public(*pair[::-1])
    assert [(p.part, p.a_ns, p.b_ns) for p in c.parts] == [(p.part, p.b_ns, p.a_ns) for p in back.parts]
    assert [(s.key, s.a, s.b) for s in c.environment] == [(s.key, s.b, s.a) for s in back.environment]
    assert c.noise_ns == back.noise_ns and sorted(codes(c.notes)) == sorted(codes(back.notes))
    for table in TABLES:
        assert [(r.name, r.more_calls_ns, r.slower_calls_ns) for r in getattr(c, table)] == [
            (r.name, -r.more_calls_ns, -r.slower_calls_ns) for r in getattr(back, table)
        ]


@pytest.mark.parametrize(("limit", "code"), [("230", 1), ("250%", 0)])
def test_the_gate(tmp_path, limit, code):
    done = parts.whyidle("compare", FAST, SLOW, "--json", "--fail-if-slower", limit, cwd=tmp_path)
    assert done.returncode == code and "Gate" in done.stderr
    result = json.loads(done.stdout)
    assert result["schema"] == 1 and result["unit"] == "step" and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([SLOW, "--fail-if-slower", "nan"], "percentage"),
        (["absent.json"], "absent.json"),
        ([SLOW, "-o", SLOW], "would replace"),
        ([SLOW, "--step", "nothing"], "nothing"),
    ],
)
def test_bad_usage(tmp_path, arguments, cause):
    done = parts.whyidle("compare", FAST, *arguments, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr
