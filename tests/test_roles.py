"""What each name means to the analysis."""

import pytest

from tests.chrome import call, event, kernel, write
from whyidle.analyze import Trace

ROLES = {
    "cuda_runtime": {
        "cudaLaunchKernel": "launch",
        "hipExtModuleLaunchKernel": "launch",
        "cudaGraphLaunch": "launch",
        "cudaStreamSynchronize": "sync",
        "cudaEventSynchronize": "event_sync",
        "hipMemcpyWithStream": "copy",
        "cudaFree": "free",
        "cudaFreeAsync": "memory",
        "cudaMalloc": "memory",
        "cuModuleLoadData": "startup",
        "cudaProfilerStop": "profiler",
        "cudaEventRecord": "event_record",
        "cudaStreamWaitEvent": "event_wait",
        "cudaStreamBeginCapture": "capture_begin",
        "cudaFuncGetAttributes": "api",
        "cudaGraphAddMemcpyNode": "api",
    },
    "os_runtime": {
        **dict.fromkeys(["nanosleep", "clock_nanosleep", "usleep"], "sleep"),
        **dict.fromkeys(["pthread_cond_wait", "pthread_mutex_lock", "sem_timedwait", "epoll_wait"], "wait"),
        **dict.fromkeys(["fwrite", "pread64", "fopen64", "__fxstat64", "fdatasync", "openat"], "io"),
        **dict.fromkeys(["mmap", "pthread_create", "pthread_cond_signal", "pthread_mutex_unlock"], "os"),
        **dict.fromkeys(["clock_gettime", "mlock", "sigaltstack", "dlopen", "getsockname"], "os"),
    },
    "overhead": {
        "Command Buffer Full": "queue_full",
        "Lazy Function Loading": "startup",
        "Activity Buffer Request": "profiler",
    },
    "cpu_op": {
        "aten::mm": "plain",
        "autograd::engine::evaluate_function: MmBackward0": "backward",
        "MmBackward0": "backward",
        "c10d::allreduce_": "collective",
        "IteratorGetNext": "input",
        "__inference_train_step": "wait",
    },
    "user_annotation": {
        "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__": "input",
        "whyidle.input: replay": "input",
        "Optimizer.step#Adam.step": "optimizer",
        "Optimizer.zero_grad#Adam.zero_grad": "framework",
        "nccl:all_reduce": "collective",
        "_compile.compile_inner (dynamo_timed)": "startup",
        "forward": "plain",
        "ForwardBackward": "plain",
        "MyAccumulateGrad": "plain",
        "Optimizer.setup": "plain",
        "Iterator::next": "plain",
        "backend_compile_options": "plain",
        "NoBlockUntilReady": "plain",
        "train.py(3): main": "user",
    },
    "python_function": {
        "nn.Module: Linear_0": "module",
        "train.py(12): step": "user",
        "torch/utils/data/dataloader.py(700): __next__": "input",
        "torch\\nn\\functional.py(10): relu": "framework",
        "/env/lib/python3.11/site-packages/some_package/core.py(1): run": "library",
        "json/encoder.py(183): encode": "library",
        "transformers/trainer.py(2000): train": "library",
        "numpy/fft/_pocketfft.py(50): rfft": "foreign",
        "torch/utils/_device.py(100): __torch_function__": "torch_function",
        "torch/distributed/distributed_c10d.py(9): all_reduce": "collective",
        "whyidle/capture/api.py(60): step": "ours",
        "<frozen importlib._bootstrap>(1165): _find_and_load": "startup",
        "<built-in function sleep>": "sleep",
        "<built-in function print>": "io",
        "<built-in method acquire of _thread.lock object at 0x1>": "wait",
        "<built-in function len>": "builtin",
        "<built-in function select>": "wait",
        "<built-in method select of Tensor object at 0x1>": "builtin",
        "<built-in method write of _io.StringIO object at 0x1>": "builtin",
        "my_compiler.py(3): backend_compile": "user",
        "my_tracing_compilation.py(3): _create_concrete_function": "user",
    },
}
CASES = [(category, name, role) for category, names in ROLES.items() for name, role in names.items()]
WORK = {"ampere_sgemm_128x64_nn": "compute", "ncclDevKernel_AllReduce_Sum_f32_RING_LL": "collective"}


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    events = [event(category, name, 10 * at, 5) for at, (category, name, _) in enumerate(CASES)]
    for number, name in enumerate(WORK, 1):
        events += [call(1000 * number, 5, number), kernel(1000 * number + 9, 5, number, name)]
    with Trace(write(tmp_path_factory.mktemp("roles"), events)) as opened:
        yield opened


@pytest.mark.parametrize(("name", "role"), [case[1:] for case in CASES])
def test_the_role_of_a_name(trace, name, role):
    spans = trace.table("spans")
    assert set(spans[spans.name == name].role) == {role}


def test_the_class_of_a_kernel(trace):
    assert dict(trace.sql("SELECT name, class::VARCHAR FROM activities").values) == WORK
