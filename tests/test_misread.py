"""Traces that invite a false figure or advice out of place: each kind, and a near miss of it."""

import asyncio
import json
import re
import tarfile

import pytest

from tests import agreement, parts
from tests.chrome import call, codes, event, ids, kernel, write
from tests.packing import put, tarred, zipped
from tests.simulator import MS, US, Simulator
from tests.test_findings import diagnose, finding, loop, model, own_code  # noqa: F401
from tests.test_gpu_work import ADD, HALF_GEMM, SGEMM, busy, gains
from tests.test_jobs import job
from whyidle.analyze import Trace, TraceError, analyze, compare
from whyidle.analyze.kernels import arithmetic, peaks
from whyidle.analyze.readers import members
from whyidle.reports import html, report_summary

pytestmark = pytest.mark.slow
# ruff: noqa: F811


def product(rows=5000, inner=5000, type="c10::BFloat16"):
    return {"Input Dims": [[rows, inner], [inner, 5000]], "Input type": [type] * 2}


@pytest.mark.parametrize(
    ("other", "why"),
    [
        (("custom", HALF_GEMM, 40), None),
        (("aten::add", ADD, 900), None),
        (("custom", HALF_GEMM, 500), "known for 50% of the time"),
        (("custom", "flash_fwd_kernel", 500), "known for 50% of the time"),
        (("aten::convolution", SGEMM, 500, {"Input Dims": [[1, 3, 8, 8], [4, 3, 3, 3]]}), "from 2.1 on"),
        (("aten::mm", SGEMM, 500, product(type="float")), "above the GPU's peak"),
        (("custom", "marlin", 900), "unknown kind"),
    ],
)
def test_a_steps_speed_is_given_only_if_nearly_all_products_are_counted(tmp_path, other, why):
    with Trace(busy(tmp_path, ("aten::mm", HALF_GEMM, 500, product()), other)) as trace:
        work, shown = trace.report.gpu_work, [report_summary.text(trace.report), html.render(trace)]
    assert [row.tflops for row in work.arithmetic] == [pytest.approx(500)]
    if why is None:
        assert work.tflops == pytest.approx(500 * 500 / (500 + other[2]), rel=0.03)
    else:
        assert work.tflops is None and why in work.why_no_speed
        assert all(why in " ".join(text.replace("&#39;", "'").split()) for text in shown)


def test_a_step_of_two_precisions_is_not_above_its_peak(tmp_path):
    slow = ("aten::mm", SGEMM, 600, product(500, type="float"))
    work = analyze(busy(tmp_path, ("aten::mm", HALF_GEMM, 400, product()), slow)).gpu_work
    assert (work.tflops, work.peak_tflops) == (pytest.approx(275, rel=0.03), 989.4)


def test_a_product_under_autocast_counts_once():
    work = analyze(parts.shared("misread/autocast.json.gz")).gpu_work
    assert [(row.precision, row.calls) for row in work.arithmetic] == [("bfloat16", 10)]


def test_attention_is_counted_as_torch_counts_it():
    torch = pytest.importorskip("torch")
    from torch.utils import flop_counter

    q, k, v = (2, 4, 16, 8), (2, 4, 32, 8), (2, 4, 32, 24)
    for op, position in arithmetic.IS_CAUSAL.items():
        schema = getattr(torch.ops.aten, op.removeprefix("aten::")).default._schema
        assert schema.arguments[position].name == "is_causal"
        shapes, count = [q, k, v], flop_counter.sdpa_flop_count
        if op.endswith("backward"):
            shapes, count = [(2, 4, 16, 24), *shapes], flop_counter.sdpa_backward_flop_count
        assert arithmetic.flops(op, shapes, ["False"] * 15) == count(*shapes)
        assert arithmetic.flops(op, shapes, ["True"] * 15) == count(*shapes) / 2


@pytest.mark.parametrize(
    ("name", "half"),
    [
        ("NVIDIA H100 NVL", 835.5),
        ("NVIDIA H800", 989.4),
        ("NVIDIA H20", 148),
        ("NVIDIA H200", 989.4),
        ("NVIDIA GH200 480GB", 989.4),
        ("NVIDIA GH200 144G HBM3e", 989.4),
        ("NVIDIA B200", 2250),
        ("NVIDIA A800-SXM4-80GB", 312),
        ("A100-PG509-200", 312),
        ("NVIDIA A10G", 70),
        ("NVIDIA A40", 149.7),
        ("NVIDIA L40", 181),
        ("NVIDIA RTX 6000 Ada Generation", 364.2),
        ("NVIDIA GeForce RTX 5090", 209.5),
        ("AMD Instinct MI250X/MI250", 191.5),
        ("AMD Instinct MI300X VF", 1307.4),
        ("AMD Instinct MI325X", 1307.4),
    ],
)
def test_a_gpu_is_known_by_the_name_that_its_driver_gives(name, half):
    assert peaks.find(name).half == half


@pytest.mark.parametrize(
    ("gpu", "major", "minor", "first", "times"),
    [
        ("NVIDIA H150", 9, 0, "tf32", 5.9),
        ("NVIDIA H150", 9.0, "0", "tf32", 5.9),
        ("NVIDIA B300 SXM6 AC", 10, 3, "tf32", 12),
        ("NVIDIA A30", 8, 0, "tf32", 6.4),
        ("NVIDIA RTX A5000", 8, 6, "tf32", 1.6),
        ("AMD Instinct MI308X", 9, 4, "tf32", 3.2),
        ("NVIDIA GeForce RTX 4070", 8, 9, "tf32", 1.6),
        ("Quadro RTX 6000", 7, 5, "autocast", 2),
    ],
)
def test_an_unlisted_gpu_goes_by_its_architecture(tmp_path, gpu, major, minor, first, times):
    events = json.loads(busy(tmp_path, ("aten::mm", SGEMM, 1000)).read_text())["traceEvents"]
    listed = [{"id": 0, "name": gpu, "computeMajor": major, "computeMinor": minor}]
    found = analyze(write(tmp_path, events, deviceProperties=listed)).findings[0]
    assert found.fixes[0].id == first and f" {times} times as fast" in found.basis


@pytest.mark.parametrize(("host", "is_level"), [(90, True), (20, False)])
def test_a_fix_is_replayed_on_both_sides_when_they_are_level(diagnose, host, is_level):
    def chain(sim):
        sim.op("aten::mm", 100 * US, host=host * US, kernel=HALF_GEMM)
        for _ in range(4):
            sim.op("aten::add", 100 * US, host=host * US, kernel=ADD)

    report = diagnose(loop(*[chain] * 20, Simulator.item))
    found = finding(report, "elementwise_chains")
    assert found.share == pytest.approx(0.6, abs=0.05)
    assert ("nearly level" in found.summary) == ("nearly level" in repr(report.verdict)) == is_level


@pytest.mark.parametrize(("scale", "verdict"), [(1000, "gpu_bound"), (1, "inconclusive")])
def test_a_few_activities_are_enough_if_they_are_long(tmp_path, scale, verdict):
    events = [call(0, 5, 1), kernel(9, 760 * scale, 1), call(1000 * scale, 5, 2)]
    events.append(kernel(1000 * scale + 9, 1500 * scale, 2))
    if scale == 1:
        events.append(call(5000, 5, 3, "cudaGetDevice"))
    assert analyze(write(tmp_path, events)).verdict.label == verdict
    events[1] = kernel(9, 100 * scale, 1)
    slow = analyze(write(tmp_path, events)).verdict.label
    assert slow == ("host_code_bound" if scale > 1 else "inconclusive")


@pytest.mark.parametrize("op", ["aten::linear", "aten::_mps_convolution"])
def test_a_long_item_with_no_gpu_is_a_wait_for_one(tmp_path, op):
    events = []
    for step in range(6):
        at = 50_000 * step
        events += [event("user_annotation", f"ProfilerStep#{step}", at, 50_000), event("cpu_op", op, at, 100)]
        events += [event("cpu_op", "aten::item", at + 200, 49_000)]
    agreement.check(report := analyze(write(tmp_path, events)))
    assert (ids(report), gains(report)) == (["unseen_gpu"], {}) and "Apple" in report.verdict.headline
    assert (report.verdict.label == "inconclusive") == ("mps" in op)


@pytest.mark.parametrize(("waits", "expected"), [(asyncio.sleep, True), (None, False)])
def test_a_real_event_loop_that_is_idle(tmp_path, waits, expected):
    torch = pytest.importorskip("torch")

    async def serve():
        for _ in range(4):
            torch.ones(3).sum()
            await waits(0.1) if waits else sum(range(2_000_000))

    with torch.profiler.profile(with_stack=True) as profile:
        asyncio.run(serve())
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    report = analyze(tmp_path / "trace.json")
    assert ("waiting_for_work" in ids(report)) == ("waits for work" in report.verdict.headline) == expected
    assert not expected or max(gains(report).values(), default=0) < 0.5


def test_a_gpu_that_waits_for_an_idle_event_loop(diagnose):
    def waits(sim):
        with sim.frame("asyncio/runners.py(118): run"):
            sim.work(40 * MS)

    agreement.check(report := diagnose(loop(model(), Simulator.item, waits, own_code(5 * MS))))
    assert "its event loop waits for work" in report.verdict.headline
    assert gains(report)["host_code"] == pytest.approx(0.1, abs=0.02)

    def updates(sim):
        with sim.optimizer():
            sim.op("aten::_foreach_add_", 10_000)

    agreement.check(report := diagnose(loop(model(), updates, Simulator.item, waits, own_code(5 * MS))))
    assert "not slowness" not in report.verdict.headline
    assert (report.findings[0].title, report.findings[0].share > 0.7) == ("Waiting in the event loop", True)


@pytest.mark.parametrize(
    ("at", "size", "is_freeing"),
    [(2990, 17e6, True), (110, 17e6, True), (1500, 17e6, False), (2990, 2e6, False)],
)
def test_a_gap_is_a_free_if_a_large_one_begins_or_ends_it(tmp_path, at, size, is_freeing):
    events = []
    for step in range(6):
        now, free = 3000 * step, {"Bytes": -int(size), "Device Type": 0, "Device Id": -1}
        events += [event("user_annotation", f"ProfilerStep#{step}", now, 3000)]
        events += [
            event("cpu_op", "aten::mm", now, 100),
            call(now + 9, 5, step + 1),
            kernel(now + 20, 90, step + 1),
        ]
        events += [event("cpu_instant_event", "[memory]", now + at, 0, **free) | {"ph": "i"}]
    with Trace(write(tmp_path, events)) as trace:
        trace.save(tmp_path / "saved.db")
    agreement.check(report := analyze(tmp_path / "saved.db"))
    assert (report.findings[0].id, codes(report)) == ("memory" if is_freeing else "host_code", [])
    assert ("pin_memory" in report.findings[0].fix) == is_freeing


@pytest.mark.parametrize(
    ("rows", "grows"),
    [
        (range(2000, 2010), True),
        (range(2000, 2080, 8), True),
        ([2000] * 10, False),
        ([2000, 2300, 1900, 2100, 2050, 2400, 1800, 2000, 2200, 1950], False),
    ],
)
def test_products_that_grow_with_each_step(tmp_path, rows, grows):
    events = json.loads(busy(tmp_path, ("aten::mm", HALF_GEMM, 1000)).read_text())["traceEvents"]
    for op, count in zip((each for each in events if each["cat"] == "cpu_op"), rows, strict=True):
        op["args"] = product(count)
    found = gains(analyze(write(tmp_path, events)))
    assert list(found) == ["no_kv_cache"] * grows and found.get("no_kv_cache", 1) > 0.5


def with_gpus(tmp_path, *more, used=1):
    events = json.loads(busy(tmp_path, ("aten::mm", HALF_GEMM, 1000)).read_text())["traceEvents"]
    events += [kernel(100, 9000, device=number) for number in range(1, used)]
    listed = [{"id": number, "name": "NVIDIA L4"} for number in range(4)]
    return finding(analyze(write(tmp_path, [*events, *more], deviceProperties=listed)), "unused_device")


def test_more_gpus_for_training_for_inference_and_for_one_who_has_some(tmp_path):
    trains = event("user_annotation", "Optimizer.step#SGD.step", 300, 5)
    assert "DistributedDataParallel" in with_gpus(tmp_path, trains).fix
    assert "a copy of the model" in with_gpus(tmp_path).fix
    several = with_gpus(tmp_path, trains, used=3)
    assert "uses 3 GPUs" in several.summary and "DistributedDataParallel" not in several.fix


@pytest.mark.parametrize(
    ("name", "is_named"),
    [
        ("torch/queued_but_idle_a100.json.gz", False),
        ("torch/ranks/rank0.json.gz", False),
        ("nsys/lm_windows_rtx5000.sqlite", True),
    ],
)
def test_windows_is_named_only_where_it_may_be(name, is_named):
    assert ("Windows" in report_summary.text(analyze(parts.shared(f"corpus/{name}")))) == is_named


def test_a_cpp_program_hears_nothing_of_python():
    report = analyze(parts.shared("corpus/nsys/cpp_old_schema_rtx6000.sqlite"))
    assert "Python" not in repr([report.verdict, report.findings, report.cannot_tell])


def test_a_model_whose_loss_has_a_derivative_is_not_told_to_compile(tmp_path):
    def said(op):
        twice = event("cpu_op", op, 300, 5)
        ops = [(each, ADD, 6) for each in ("aten::mul", "aten::add") * 9]
        events = json.loads(busy(tmp_path, *ops).read_text())["traceEvents"]
        for each, launch in zip(events[1:], events, strict=False):
            each["ts"] = launch["ts"] + 7 if each["cat"] == "kernel" else each["ts"]
        return finding(analyze(write(tmp_path, [*events, twice])), "dispatch").fix

    assert "CUDA graph" in said("TanhBackward0")
    assert "compile(" not in said("TanhBackwardBackward0") and "torch.cuda.graph" in said(
        "TanhBackwardBackward0"
    )


@pytest.mark.parametrize(("step_us", "is_used"), [(850, False), (930, False), (980, True)])
def test_a_step_time_under_the_gpus_own_work(tmp_path, step_us, is_used):
    report = analyze(busy(tmp_path, ("aten::mm", SGEMM, 1000)), step_time_ns=step_us * US)
    agreement.check(report)
    assert (bool(report.unprofiled), "step_time_mismatch" in codes(report)) == (is_used, not is_used)


def test_nsys_is_quoted_only_when_it_found_no_gpu_work():
    [warning] = analyze(parts.shared("corpus/nsys/no_cuda_windows.sqlite")).warnings
    assert "No CUDA events collected" in warning.message and "OpenGL" not in warning.message
    assert "nsys_diagnostics" not in codes(analyze(parts.shared("corpus/nsys/lm_nvtx_rtx30.sqlite")))


@pytest.mark.parametrize("kind", [tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE])
def test_a_huge_name_is_refused_before_it_is_read(tmp_path, kind):
    header = tarfile.TarInfo("name")
    header.type, header.size = kind, 100_000_000
    path = put(tmp_path, {"a.tar": header.tobuf(tarfile.GNU_FORMAT) + b"a" * 4096}) / "a.tar"
    with pytest.raises(TraceError, match="name or header is 100 MB long"), members.reading(path) as found:
        list(found)


@pytest.mark.parametrize(
    "broken", [zipped({"data.pkl": b"x" * 999})[:-30], tarred({"a": b"x" * 9999})[:3000]], ids=["zip", "tar"]
)
def test_a_broken_archive_beside_a_trace_is_named_and_left_out(tmp_path, broken):
    trace = busy(tmp_path, ("aten::mm", SGEMM, 1000)).read_bytes()
    put(
        tmp_path,
        {"both.zip": zipped({"model.pt": broken, "t.json": trace}), "one.zip": zipped({"model.pt": broken})},
    )
    [warning] = analyze(tmp_path / "both.zip").warnings
    assert "model.pt, which whyidle did not read" in warning.message
    with pytest.raises(TraceError, match=r"model\.pt: this \w+ archive ends early"):
        analyze(tmp_path / "one.zip")


def test_ranks_that_all_wait_for_a_missing_one_are_not_balanced(tmp_path):
    headline = analyze(job(tmp_path, late=[3], ranks=range(3))).job.headline
    assert "balanced" not in headline and "may all wait for one that is not here" in headline


def test_a_rank_that_is_cut_short_is_not_said_to_have_no_gpu_work(tmp_path):
    file = job(tmp_path) / "rank2.json"
    whole = json.loads(file.read_text())
    events = sorted(whole.pop("traceEvents"), key=lambda each: each.get("cat") in ("kernel", "gpu_memcpy"))
    text = json.dumps(whole | {"traceEvents": events})
    file.write_text(text[: re.search('"cat": "(kernel|gpu_memcpy)"', text).start()])
    for path in (tmp_path, file):
        with Trace(path) as trace:
            page = html.render(trace)
        assert "Incomplete file" in page and "No GPU work recorded" not in page


def test_a_batch_counts_a_shared_gpu_as_waste_and_promises_nobody_all_of_the_time():
    with Trace(parts.shared("measured/shared_gpu")) as trace:
        assert trace._summary().row.wasted_percent == pytest.approx(50, abs=5)
    with Trace(parts.shared("corpus/nsys/nvtx_only.sqlite")) as trace:
        assert not trace._summary().row.share


def capture_with(folder, sim, **machine):
    folder.mkdir()
    sim.save(folder / "trace.json")
    described = {"version": 1, "engine": "torch", "traces": [{"file": "trace.json", "machine": machine}]}
    (folder / "capture.json").write_text(json.dumps(described | {"machine": machine}))
    return folder


def test_a_setting_keeps_its_remedy_when_the_workloads_differ(tmp_path):
    def other(sim):
        for _ in range(30):
            sim.op("aten::conv2d", 300 * US)

    a = capture_with(tmp_path / "a", loop(model()), **{"torch.anomaly_detection": False})
    b = capture_with(tmp_path / "b", loop(other), **{"torch.anomaly_detection": True})
    result = compare(a, b)
    [note] = [each.message for each in result.notes if each.code == "setting"]
    assert result.doubt and note.startswith("Only B") and "set_detect_anomaly(False)" in note


def test_one_step_time_is_said_to_count_for_one_verdict_only(tmp_path):
    path = loop(model(20 * US, layers=100, host=40 * US)).save(tmp_path / "trace.json")
    result = compare(path, path, step_time_a_ns=3 * MS)
    assert result.judged.a_ns == result.judged.b_ns
    assert "Unlike the times here" in result.a.verdict.headline and "Unlike" not in result.b.verdict.headline
    assert any("`--step-time-b`" in note.message and "3 ms" in note.message for note in result.notes)
