"""What a busy GPU does, how fast, and whether that is needed."""

import json

import pytest

from tests.chrome import call, event, kernel, write
from whyidle.analyze import Trace, analyze
from whyidle.analyze.kernels import arithmetic, peaks
from whyidle.reports import report_summary

pytestmark = pytest.mark.slow

SGEMM, HALF_GEMM = "ampere_sgemm_128x64_tn", "ampere_bf16_s16816gemm_bf16_128x64"
ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)"
SOFTMAX = "void softmax_warp_forward<float>(float*)"


def busy(folder, *work, gpu="NVIDIA H100 80GB HBM3", major=9):
    """Ten steps that keep the GPU busy. Each piece of work is an op, a kernel, its time and args."""
    events, now = [], 100
    for step in range(10):
        events.append(event("user_annotation", f"ProfilerStep#{step}", 400 * step, 400))
        for index, (op, name, us, *args) in enumerate(work):
            at, number = 400 * step + 20 * index + 1, step * len(work) + index + 1
            events += [
                event("cpu_op", op, at, 18, **dict(*args)),
                call(at + 5, 5, number),
                kernel(now, us, number, name),
            ]
            now += us
    return write(folder, events, deviceProperties=[{"id": 0, "name": gpu, "computeMajor": major}])


def gains(report):
    return {finding.id: finding.share for finding in report.findings if finding.share}


@pytest.mark.parametrize(
    ("op", "name", "category"),
    [
        ("aten::mm", "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_NNT", "matmul"),
        ("aten::mm", "Cijk_Ailk_Bljk_BBS_BH_MT128x128", "matmul"),
        ("aten::bmm", "a_kernel_of_next_year", "matmul"),
        ("aten::cudnn_convolution", SGEMM, "convolution"),
        ("aten::cudnn_convolution", ADD, "elementwise"),
        ("custom", "sm90_xmma_wgrad_indexed_implicit_gemm_f32f32_tf32f32_f32", "convolution"),
        ("custom", "flash_fwd_kernel", "attention"),
        ("custom", "triton_poi_fused_convolution_relu_0", "elementwise"),
        ("aten::native_layer_norm", "vectorized_layer_norm_kernel", "reduction"),
        ("aten::cat", "CatArrayBatchedCopy", "copy"),
        ("custom", "ncclDevKernel_AllReduce", "collective"),
        ("custom", "solve", "other"),
    ],
)
def test_the_class_of_a_kernel(tmp_path, op, name, category):
    report = analyze(busy(tmp_path, (op, name, 1000)))
    assert report.gpu_work.classes == {category: report.devices[0].busy_ns}


@pytest.mark.parametrize(
    ("op", "shapes", "scalars", "flops"),
    [
        ("aten::mm", [[8, 16], [16, 4]], [], 2 * 8 * 16 * 4),
        ("aten::baddbmm", [[3, 8, 4], [3, 8, 16], [3, 16, 4]], [], 2 * 3 * 8 * 16 * 4),
        # ResNet's first layer: 112 x 112 outputs of 64 channels, each from 3 x 7 x 7 inputs.
        (
            "aten::convolution",
            [[1, 3, 224, 224], [64, 3, 7, 7]],
            ["", "", "", "[2, 2]", "[3]", "[1, 1]", "False"],
            2 * 118_013_952,
        ),
        (
            "aten::convolution_backward",
            [[1, 64, 112, 112], [1, 3, 224, 224], [64, 3, 7, 7]],
            [*[""] * 7, "False", "", "1", "[False, True, True]"],
            2 * 118_013_952,
        ),
    ],
)
def test_operations_from_shapes(op, shapes, scalars, flops):
    assert arithmetic.flops(op, shapes, scalars) == flops


@pytest.mark.parametrize(("gpu", "peak"), [("NVIDIA H100 80GB HBM3", 989.4), ("NVIDIA Z9000", None)])
def test_achieved_speed_against_the_peak(tmp_path, gpu, peak):
    inputs = {"Input Dims": [[5000, 5000], [5000, 5000]], "Input type": ["c10::BFloat16"] * 2}
    damaged = {"Input Dims": [[1e308, 1e308], ["x"]], "Input type": 3}
    path = busy(
        tmp_path, ("aten::mm", HALF_GEMM, 500, inputs), ("aten::mm", HALF_GEMM, 500, damaged), gpu=gpu
    )
    with Trace(path) as trace:
        [row] = trace.report.gpu_work.arithmetic
        assert (row.precision, row.tflops, row.peak_tflops) == ("bfloat16", pytest.approx(500), peak)
        assert trace.report.gpu_work.tflops is None
        assert "[[5000,5000],[5000,5000]]" in set(trace.table("op_inputs").shapes)
        summary = " ".join(report_summary.text(trace.report).split())
    assert "matrix products 100%" in summary and "CPU overhead" not in summary
    assert "known for 50% of the time" in summary


@pytest.mark.parametrize(
    "name", ["NVIDIA GeForce RTX 4090 Laptop GPU", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "NVIDIA L400"]
)
def test_a_relative_of_a_known_gpu_has_no_peak(name):
    assert peaks.find(name) is None


@pytest.mark.parametrize(
    ("gpu", "major", "words"),
    [
        ("NVIDIA H100 80GB HBM3", 9, "Allow TF32"),
        ("NVIDIA GeForce RTX 3090", 8, "1.6 times as fast"),
        ("Tesla V100-SXM2-32GB", 7, "torch.float16"),
        ("NVIDIA GeForce GTX 1660", 7, None),
        ("NVIDIA GeForce GTX 1080", 6, None),
    ],
)
def test_float32_products_by_gpu(tmp_path, gpu, major, words):
    report = analyze(busy(tmp_path, ("aten::mm", SGEMM, 1000), gpu=gpu, major=major))
    assert (report.verdict.label, list(gains(report))) == ("gpu_bound", ["float32_products"] * bool(words))
    assert not words or (words in repr(report.findings[0]) and "precision" in report.findings[0].fix)


def test_attention_is_a_softmax_between_batched_products(tmp_path):
    def between(op):
        work = (
            (op, HALF_GEMM, 200),
            ("aten::div", ADD, 300),
            ("aten::_softmax", SOFTMAX, 300),
            (op, HALF_GEMM, 200),
        )
        return gains(analyze(busy(tmp_path, *work, ("aten::mm", HALF_GEMM, 1000))))

    assert between("aten::bmm") == {"unfused_attention": pytest.approx(0.4, abs=0.02)}
    assert between("aten::mm") == {}


@pytest.mark.parametrize(
    ("name", "length", "gain"), [(ADD, 4, 0.3), (ADD, 2, None), ("triton_poi_fused_add", 4, None)]
)
def test_chains_of_elementwise_kernels(tmp_path, name, length, gain):
    report = analyze(busy(tmp_path, ("aten::mm", HALF_GEMM, 1200), *[("aten::add", name, 200)] * length))
    assert gains(report) == ({"elementwise_chains": pytest.approx(gain, abs=0.02)} if gain else {})


def test_a_collectives_bytes_speed_and_hidden_share(tmp_path):
    size = {
        "Collective name": "allreduce",
        "In msg nelems": 500,
        "Out msg nelems": 500,
        "dtype": "Half",
        "Group size": 4,
    }
    events = [
        call(0, 5, 1),
        kernel(10, 40, 1, grid=[6, 1, 1], block=[32, 1, 1]),
        event("cpu_op", "record_param_comms", 10, 10, **size),
        call(12, 5, 2),
        kernel(25, 100, 2, "ncclDevKernel_AllReduce", stream=9),
    ]
    with Trace(write(tmp_path, events)) as trace:
        [row] = trace.report.collectives
        assert (row.kind, row.bytes, row.bytes_per_second, row.hidden_ns) == (
            "allreduce",
            1000,
            10**7,
            25_000,
        )
        assert trace.table("collectives").group_size.tolist() == [4]
        assert trace.table("grids").grid_x.tolist() == [6]


@pytest.mark.parametrize(
    ("category", "caller", "fell_back"),
    [
        ("cpu_op", "aten::scaled_dot_product_attention", True),
        ("python_function", "model.py(3): scaled_dot_product_attention", False),
    ],
)
def test_only_torchs_own_attention_can_have_fallen_back(tmp_path, category, caller, fell_back):
    work = [("aten::bmm", HALF_GEMM, 200), ("aten::_softmax", SOFTMAX, 600), ("aten::bmm", HALF_GEMM, 200)]
    events = json.loads(busy(tmp_path, *work).read_text())["traceEvents"]
    events += [event(category, caller, 400 * step + 0.5, 70) for step in range(10)]
    (found,) = [each for each in analyze(write(tmp_path, events)).findings if each.id == "unfused_attention"]
    assert ("fell back" in found.fix) == fell_back
