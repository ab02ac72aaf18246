"""Real public traces and made-up awkward files, which are kept outside the repository with their answers."""

import functools
import json
import re

import pytest

from tests import agreement, parts
from tests.chrome import codes, ids
from whyidle.analyze import TraceError, analyze
from whyidle.analyze.results.parts import CAUSES

pytestmark = pytest.mark.slow


def cases(folder):
    listing = parts.SHARED / folder / "expected.json"
    answers = json.loads(listing.read_text(encoding="utf-8")) if listing.exists() else {"expected.json": {}}
    return [
        pytest.param(f"{folder}/{want.get('file', name)}", want, id=name) for name, want in answers.items()
    ]


@functools.cache
def report_on(name):
    return analyze(parts.shared(name))


@pytest.mark.parametrize(
    ("name", "want"),
    cases("corpus") + cases("awkward") + cases("reported") + cases("advice") + cases("field"),
)
@pytest.mark.thorough(after=30)
def test_figures_and_diagnosis(name, want):
    if "error" in want:
        with pytest.raises(TraceError) as refusal:
            report_on(name)
        assert want["error"].lower() in str(refusal.value).split(": ", 1)[1].lower()
        return
    check_figures(report_on(name), want)
    check_diagnosis(report_on(name), want)
    agreement.check(report_on(name))


def check_figures(report, want):
    if "extent" in want:
        for device, extent in zip(report.devices, want["extent"], strict=True):
            assert {key: getattr(device.extent, key, device.device) for key in extent} == extent
    for device in report.devices:
        assert device.busy_ns + device.idle_ns == report.window.duration_ns
        assert sum(device.causes.values()) == device.idle_ns
    if "step_ns" in want:
        assert report.window.step_ns == pytest.approx(want["step_ns"], rel=0.05)
    if "warning" in want:
        assert want["warning"] in codes(report)
    assert want.get("not_warning") not in codes(report)
    for least, most in want.get("bounds", {}).values():
        assert report.gpu_work.tflops is None or least <= report.gpu_work.tflops <= most
    if "unused_devices" in want:
        assert len(report.unused_devices) == want["unused_devices"]
    if "names" in want:
        assert [device.name for device in report.devices] == want["names"]
    if "collective_ns" in want:
        assert report.devices[0].collective_ns == pytest.approx(want["collective_ns"], rel=0.02)


def fits(finding, want):
    return (
        re.search(want.get("fix", ""), finding.fix)
        and re.search(want.get("says", ""), repr(finding))
        and want.get("function", finding.place.function) == finding.place.function
        and any(abs(finding.share - gain) <= 0.1 for gain in want.get("share", [finding.share]))
    )


def check_diagnosis(report, want):
    if "verdict" in want:
        assert report.verdict.label in want["verdict"]
    assert set(ids(report)).isdisjoint(want.get("not_finding", []))
    if "finding" in want:
        assert want["finding"] in ids(report)
    said = repr([report.verdict, report.findings])
    if "mentions" in want:
        assert want["mentions"] in said
    if "never" in want:
        assert not re.search(want["never"], json.dumps(report.to_dict()["findings"]) + said)
    for finding in report.findings:
        assert finding.share <= want.get("caps", {}).get(finding.id, 1)
    if first := want.get("first"):
        assert fits(report.findings[0], first), report.findings[0]
    for each in want.get("some", []):
        assert any(fits(finding, each) for finding in report.findings), each
    if (
        report.findings
        and report.findings[0].saving_ns
        and report.findings[0].id in CAUSES
        and report.devices
        and (report.verdict.label, report.findings[0].id) != ("gpu_bound", "transfer")
    ):
        assert report.verdict.label == CAUSES[report.findings[0].id].limit.label
    for finding in report.findings:
        assert "_call_impl" not in repr([finding.where, finding.place])
    if report.devices and report.verdict.label not in ("device_wait", "warmup"):
        assert report.what_if[0].duration_ns == pytest.approx(report.window.duration_ns, rel=0.03)


@pytest.mark.parametrize(
    ("before", "scenario", "after"),
    [
        ("resnet50_workers0", "no_input_wait", "resnet50_workers4"),
        ("mlp_eager_rtx5080", "cuda_graphs", "mlp_graph_rtx5080"),
    ],
)
@pytest.mark.thorough(after=36)
def test_a_prediction_meets_the_real_run_after_the_fix(before, scenario, after):
    [predicted] = [
        row for row in report_on(f"corpus/torch/{before}.json.gz").what_if if row.scenario == scenario
    ]
    assert predicted.step_ns == pytest.approx(
        report_on(f"corpus/torch/{after}.json.gz").window.step_ns, rel=0.1
    )


def test_a_full_launch_queue_is_blocked_time_and_not_overhead():
    [launches] = [
        call
        for call in report_on("corpus/nsys/lm_eager_a100.sqlite").api_calls
        if call.name == "cudaLaunchKernel"
    ]
    assert launches.blocked_ns > 20 * launches.host_ns


def test_an_export_with_no_annotation_says_what_the_thread_was_doing():
    assert "waiting in poll" in report_on("corpus/nsys/mnist_no_nvtx_a100.sqlite").findings[0].summary


def test_an_old_trace_gives_the_line_of_the_op_and_not_of_the_step_mark():
    place = report_on("corpus/torch/resnet50_workers0.json.gz").findings[0].place
    assert (place.file, place.line) == ("resnet50_profiler_api.py", 42)


def test_jax_is_not_the_users_code():
    report = report_on("corpus/xla/jax_8xmi300.xplane.pb")
    assert (report.framework, [finding.place.code for finding in report.findings[:2]]) == (
        "jax",
        [None, None],
    )
    assert "block_until_ready" not in repr([(each.where, each.place) for each in report.findings])
    assert "torch" not in repr(report.findings)


def test_a_compiled_model_in_float32_on_a_gpu_with_slow_tf32():
    report = report_on("corpus/torch/lm_compiled_rtx30.json.gz")
    assert "autocast" in report.findings[0].fix and "ran 3 times as fast" in report.findings[0].basis
    assert "torch.compile" not in repr(report.findings)


def test_ddp_broadcasts_buffers_and_exchanges_its_gradients():
    report = report_on("corpus/torch/ddp_nccl_a100.json.gz")
    [broadcast] = [finding for finding in report.findings if finding.id == "buffer_broadcast"]
    assert "broadcast_buffers=False" in broadcast.fix and 0.1 < broadcast.share < 0.25
    # ResNet-50 has 25,557,032 parameters of four bytes.
    reduced = report.collectives[0]
    assert (reduced.kind, reduced.group_size, reduced.bytes) == ("allreduce", 2, 3 * 25_557_032 * 4)
