"""Which kernels exchange data with other ranks: by their names, and by the ops that launch them."""

import pytest

from tests.chrome import call, event, kernel, write
from tests.simulator import MS, Simulator
from whyidle.analyze import Trace, analyze
from whyidle.analyze.storage.asking import as_rows

pytestmark = pytest.mark.slow

KERNELS = {
    "collective": [
        "void deep_ep::intranode::dispatch<8, 768, 8192>(int4*, float*)",
        "void deep_ep::internode_ll::combine<false, 7168>(void*)",
        "void primus_turbo::deep_ep::intranode::cached_notify_combine<8>(void**)",
        "_ZN7deep_ep9internode8dispatchILb0ELi2EEEvP4int4",
        "nvshmemi_proxy_rma_entrypoint(void*)",
        "void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)",
        "c10d::nvshmem_extension::exchangeSplitAndOffset(long*)",
        "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)",
        "void (anonymous namespace)::two_shot_all_reduce_kernel_inplace<float, 16, 8>()",
        "c10d::symmetric_memory::barrier_kernel(unsigned int**, int)",
        "void sglang::cross_device_reduce_1stage<__nv_bfloat16, 8>(sglang::RankData*)",
        "_ZN4vllm26cross_device_reduce_2stageI6__halfLi8EEEvPNS_8RankDataE",
        "void quickreduce::allreduce_prototype_twoshot<half>()",
        "void tensorrt_llm::kernels::oneShotAllReduceKernel<half, 4>(AllReduceParams)",
        "void tensorrt_llm::kernels::ub::userbuffers_fp16_sum_inplace_gpu_mc<8>()",
        "void tensorrt_llm::kernels::moe_comm::moeA2ADispatchKernel<8>()",
        "_Z23ncclDevKernel_Generic_4",
        "void rcclGenericKernel<1, false>()",
    ],
    "compute": [
        "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)",
        "_ZN7deep_ep9internode19get_dispatch_layoutILi256EEEv",
        "triton_poi_fused_all_reduce_0",
        "input_reduce_scatter_fusion",
        "block_all_reduce_sum_f32_kernel<256>(float*)",
        "void at::native::reduce_kernel<512, AllReduce>()",
        "_ZN2at6native13reduce_kernelILi512ENS0_9AllReduceEEEv",
        "_Z19small_gather_kernelPf",
        "overall_reduce",
        "sm90_xmma_gemm_all_gather",
    ],
}
UNKNOWN = "kernel_17"
# Each is the ops, outermost first, and then the kernel.
LAUNCHES = {
    "collective": [
        ("symm_mem::one_shot_all_reduce", UNKNOWN),
        ("_C_custom_ar::all_reduce", UNKNOWN),
        ("sglang::outplace_all_reduce", UNKNOWN),
        ("trtllm::reducescatter", UNKNOWN),
        ("deep_ep::dispatch", UNKNOWN),
        ("c10d::alltoall_base_", "record_param_comms", UNKNOWN),
    ],
    "compute": [
        ("symm_mem::fused_all_gather_matmul", UNKNOWN),
        ("symm_mem::memset32_", UNKNOWN),
        ("deep_ep::get_dispatch_layout", UNKNOWN),
        ("mylib::small_gather", UNKNOWN),
        ("mylib::block_all_reduce_sum", UNKNOWN),
        ("aten::scatter_reduce", UNKNOWN),
        ("c10d::allreduce_", "aten::copy_", UNKNOWN),
        ("vllm::all_reduce", "nvjet_tst_128x256_64x4"),
        ("c10d::allgather_", "void at::native::vectorized_elementwise_kernel<4>()"),
    ],
}


def classes(tmp_path, launches):
    events = []
    for number, (*ops, name) in enumerate(launches):
        at = 50 * number
        events += [event("cpu_op", op, at + depth, 20 - 2 * depth) for depth, op in enumerate(ops)]
        events += [call(at + 5, 5, number + 1), kernel(at + 12, 4, number + 1, name)]
    with Trace(write(tmp_path, events)) as trace:
        found = trace._query("SELECT class FROM activities ORDER BY start_ns", as_rows)[1]
    return {launch: kind for launch, (kind,) in zip(launches, found, strict=True)}


@pytest.mark.parametrize("kind", KERNELS)
def test_by_name(tmp_path, kind):
    launches = [(name,) for name in KERNELS[kind]]
    assert classes(tmp_path, launches) == dict.fromkeys(launches, kind)


@pytest.mark.parametrize("kind", LAUNCHES)
def test_by_the_launching_op(tmp_path, kind):
    assert classes(tmp_path, LAUNCHES[kind]) == dict.fromkeys(LAUNCHES[kind], kind)


@pytest.mark.parametrize(
    ("op", "name", "suffix", "fix"),
    [
        ("symm_mem::two_shot_all_reduce_", UNKNOWN, "sqlite", "tensor parallelism"),
        ("FusedDispatch", KERNELS["collective"][0], "json", "tokens between experts"),
    ],
)
def test_the_verdict_the_gain_and_a_fix_that_suits(tmp_path, op, name, suffix, fix):
    sim = Simulator()
    for _ in range(4):
        with sim.step():
            sim.op("aten::mm", 1 * MS)
            sim.op(op, 3 * MS, kernel=name)
    report = analyze(sim.save(tmp_path / f"a.{suffix}"))
    assert (report.verdict.label, report.devices[0].collective_ns) == ("communication_bound", 12 * MS)
    assert report.findings[0].share == pytest.approx(0.75, abs=0.01) and fix in report.findings[0].fix
