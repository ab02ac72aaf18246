"""The headline of a comparison and its gate, on pairs that invite a wrong answer."""

import gzip
import json

import pytest

from tests import parts
from tests.simulator import MS, US, Simulator
from tests.test_compare import OPS, codes, loop, public, versus  # noqa: F401
from whyidle.analyze import compare
from whyidle.analyze.comparison import gate, labels

pytestmark = pytest.mark.slow
# ruff: noqa: F811


def passes(c, percent=10):
    return gate.check(c, percent)[0]


def working(function, *lengths_ms):
    """For `loop(also=...)`: the user's own code, which takes the next of these lengths in each step."""
    lengths = iter(lengths_ms * 20)

    def work(sim):
        with sim.frame(f"train.py(3): {function}"):
            sim.work(round(next(lengths) * MS))

    return work


def capture(folder, timed_ms, mean_ms=None, checkpoints_ms=0, sim=None):
    """A run of 301 steps. The few that were timed took `timed_ms`, and all of them `mean_ms`."""
    folder.mkdir()
    (sim or loop(also=working("prepare", timed_ms), jitter=0)).save(folder / "trace.json")
    split = [{"part": "steps", "ns": 300 * (mean_ms or timed_ms) * MS}]
    if checkpoints_ms:
        place = {"file": "train.py", "function": "save_checkpoint", "line": 8}
        split += [{"part": "pause", "kind": "checkpoint", "ns": 300 * checkpoints_ms * MS, "place": place}]
    whole = sum(part["ns"] for part in split)
    run = {"duration_ns": whole, "steps": 301, "mean_step_ns": whole // 300, "parts": split}
    trace = {"file": "trace.json", "unprofiled_step_ns": [timed_ms * MS], "run": run}
    (folder / "capture.json").write_text(json.dumps({"version": 2, "engine": "torch", "traces": [trace]}))
    return folder


def python_calls_and_sleeps(folder):
    """The profiler doubles A's step, and leaves B's as it is."""

    def calls(sim):
        working("prepare", 20)(sim)
        working("many_calls", 30)(sim)

    return capture(folder / "calls", 25, sim=loop(also=calls, jitter=0)), capture(folder / "sleeps", 36)


def unrelated():
    return loop(
        ops=["aten::conv2d", "aten::batch_norm", "aten::max_pool2d"] * 9, kernel=400 * US, layer="Other_0"
    )


def test_the_true_times_decide_and_not_the_profiled_ones(tmp_path):
    c = compare(*python_calls_and_sleeps(tmp_path))
    assert c.b_ns < c.a_ns and c.headline.startswith("B is 44% slower") and not passes(c)
    assert "25 ms in A (calls) and 36 ms in B (sleeps)" in c.headline


def test_slow_batches_fail_though_the_median_step_is_the_same(tmp_path):
    uneven = loop(also=working("prepare", 20, 70, 20, 20, 70, 20, 20, 20, 70, 20), steps=10)
    c = compare(capture(tmp_path / "a", 20), capture(tmp_path / "b", 35, sim=uneven))
    assert c.within_noise and c.headline.startswith("B is 75% slower") and not passes(c)


def test_slow_batches_fail_in_a_bare_trace_too(versus):
    c = versus(*(loop(also=working("prepare", 2, 2, slow), steps=30) for slow in (2, 7)))
    assert c.a_ns == pytest.approx(c.b_ns, rel=0.05)
    assert c.judged.basis == "mean" and " slower: an average step" in c.headline and not passes(c)


def test_slow_steps_that_no_trace_shows_are_not_blamed_on_the_gpu(tmp_path):
    busy = loop(kernel=MS, jitter=0)
    c = compare(capture(tmp_path / "a", 13, sim=busy), capture(tmp_path / "b", 13, 26, sim=busy))
    assert "13 ms more on slow steps outside the recording." in c.headline and "GPU" not in c.headline


def test_checkpoints_count_and_are_named(tmp_path):
    c = compare(capture(tmp_path / "a", 20), capture(tmp_path / "b", 20, checkpoints_ms=20))
    assert c.headline.startswith("B is 2.0 times slower") and not passes(c, 90) and passes(c, 110)
    assert c.headline.endswith("B spends 20 ms more on saving checkpoints.")


def test_one_stall_hides_no_slowdown_and_makes_none(versus):
    stalled = loop(also=working("prepare", 2, 2, 2, 40, 2, 2, 2, 2))
    slower = versus(stalled, loop(also=working("prepare", 3)))
    assert slower.headline.startswith("B is 3") and "% slower: a typical step" in slower.headline
    assert "leaves out one step of A" in slower.headline and not passes(slower)
    same = versus(loop(also=working("prepare", 2), seed=2), stalled)
    assert same.headline.startswith("No clear") and "leaves out one step of B" in same.headline
    assert passes(same)


def test_a_part_within_noise_is_not_blamed(versus):
    def trading(extra_ms):
        """Two parts vary widely and against each other, so that only their sum is steady."""
        shares = iter([0.1, 0.9] * 4)

        def part(sim):
            share = next(shares)
            with sim.loader():
                sim.work(round((10 * share + extra_ms) * MS))
            working("prepare", 10 * (1 - share))(sim)

        return loop(also=part, jitter=0)

    c = versus(trading(0), trading(2))
    assert (c.judged.parts[0].part, c.judged.parts[0].within_noise) == ("input", True)
    assert "slower" in c.headline and "vary too much" in c.headline and "loading" not in c.headline


def without(path, *categories, keep=0):
    """The trace, less all but one in `keep` of the GPU's events, or of their launches too."""
    trace = json.loads(path.read_text(encoding="utf-8"))
    trace["traceEvents"] = [
        event
        for event in trace["traceEvents"]
        if event.get("cat") not in categories or (keep and event["args"]["correlation"] % keep == 0)
    ]
    (lossy := path.with_name("lossy.json")).write_text(json.dumps(trace), encoding="utf-8")
    return lossy


@pytest.mark.parametrize("keep", [0, 7])
@pytest.mark.parametrize("lost", [("kernel",), ("kernel", "cuda_runtime")])
def test_a_trace_that_lost_its_kernels_does_not_pass(tmp_path, lost, keep):
    whole = loop(kernel=3 * MS).save(tmp_path / "whole.json")
    c = compare(whole, without(whole, *lost, keep=keep))
    assert not c.comparable and not passes(c, 1e9)
    assert c.headline.startswith("Cannot tell which is faster, because B ")


def test_a_run_that_left_the_gpu_does_not_pass(versus):
    c = versus(loop(kernel=2 * US, host=25 * US), loop(kernel=0, host=10 * US))
    assert "faster" in c.headline and c.comparable and not passes(c)


def test_the_command_fails_a_comparison_that_cannot_be_trusted(tmp_path):
    a, b = unrelated().save(tmp_path / "a.json"), loop().save(tmp_path / "b.json")
    done = parts.whyidle("compare", a, b, "--json", "--fail-if-slower", 10)
    assert done.returncode == 1 and "Gate failed: The runs cannot be compared" in done.stderr
    result = json.loads(done.stdout)
    assert result["judged"]["b_ns"] < result["judged"]["a_ns"] and not result["comparable"]


def test_a_busy_gpu_is_blamed_when_all_times_double(tmp_path):
    original = parts.shared("corpus") / "torch" / "qwen_h100.json.gz"
    trace = json.loads(gzip.decompress(original.read_bytes()))
    start = min(event["ts"] for event in trace["traceEvents"] if event["ph"] == "X")
    for event in trace["traceEvents"]:
        event.update(ts=2 * event.get("ts", start) - start, dur=2 * event.get("dur", 0))
    (tmp_path / "doubled.json").write_text(json.dumps(trace), encoding="utf-8")
    c = compare(original, tmp_path / "doubled.json")
    assert c.headline.startswith("B is 2.0 times slower") and "both the GPU and the CPU" in c.headline


def test_kernels_that_outlast_the_other_step_are_blamed(versus):
    c = versus(loop(kernel=40 * US), loop(kernel=120 * US, host_speed=1 / 3))
    assert c.b.verdict.label != "gpu_bound" and "in both" in c.headline and "to spare" not in c.headline


def test_a_graph_is_not_taken_for_missing_work():
    c = public("mlp_eager_rtx5080", "mlp_graph_rtx5080")
    assert (
        "faster" in c.headline and "B replays a CUDA graph" in c.headline and "cuda_graph" in codes(c.notes)
    )
    assert not any(note.message.startswith("Only A runs") for note in c.notes)
    # Its computing is within noise, so no note may make anything of it.
    assert not c.judged.gpu_work_changed and "faster_gpu_waits" not in codes(c.notes)


def test_loading_that_one_side_does_not_mark_has_not_gone():
    folder = parts.shared("corpus") / "nsys"
    c = compare(folder / "mnist_loader_a100.sqlite", folder / "mnist_no_nvtx_a100.sqlite")
    assert "B does not mark its data loading" in c.headline and "144 ms" not in c.headline
    top = c.judged.parts[0]
    assert top.part == "input_or_host_code" and top.a_ns - top.b_ns == pytest.approx(25 * MS, rel=0.1)


@pytest.mark.parametrize(
    "pair",
    [("bert_h100", "qwen_h100"), ("resnet50_workers0", "toy_mi250"), ("cpu_only", "linear_rtx20")],
)
def test_unrelated_traces_have_no_winner(pair):
    c = public(*pair)
    assert c.headline.startswith("Cannot tell which is faster, because") and not c.comparable
    assert "workloads_differ" in codes(c.warnings) and not passes(c, 1e9)


def test_unrelated_traces_of_equal_length_are_not_called_alike(versus):
    c = versus(loop(), loop(ops=[f"aten::other_{n}" for n in range(12)], layer="Other_0", seed=2))
    assert c.judged.within_noise and c.headline.startswith("Cannot tell")


@pytest.mark.parametrize("stacks", [True, False])
def test_a_fix_that_removes_most_calls_still_has_a_winner(tmp_path, stacks):
    def program(name, checks):
        sim = Simulator(seed=1, jitter=0.03)
        for _ in range(6):
            with sim.step(), sim.module("Net_0"):
                for number in range(10):
                    sim.op(f"aten::layer_{number}", 40 * US)
                for _ in range(checks):
                    sim.op("aten::isnan", 2 * US, host=40 * US)
        return sim.save(tmp_path / name, stacks=stacks)

    c = compare(program("before.json", 30), program("after.json", 0))
    assert c.headline.startswith("Though the workloads seem to differ, B is") and "faster" in c.headline
    assert c.comparable and passes(c)


@pytest.mark.parametrize(
    ("a", "b", "names"),
    [
        ("runs/before/trace.json", "runs/after/trace.json", ("before", "after")),
        ("/x/run_1.pt.trace.json.gz", "/x/run_2.pt.trace.json.gz", ("run_1", "run_2")),
        (r"C:\runs\old\logs\t.json", r"C:\runs\new\logs\t.json", ("old", "new")),
        ("old/logs/t-1.json", "new/logs/t-2.json", ("old/t-1", "new/t-2")),
        ("x/run.json", "x/run.sqlite", ("run.json", "run.sqlite")),
        ("x/run/", "x/run/", ("run", "run")),
        ("t.json", "fixed/t.json", ("t", "fixed/t")),
        ("/data/traces/gpu/base.json", "/tmp/mine.json", ("base", "mine")),
        (
            "resnet50_imagenet_a100_workers0.json",
            "resnet50_imagenet_a100_workers4.json",
            ("workers0", "workers4"),
        ),
    ],
)
def test_sides_are_named_by_what_differs_in_their_paths(a, b, names):
    assert labels.of_paths(a, b) == names and labels.of_paths(b, a) == names[::-1]
