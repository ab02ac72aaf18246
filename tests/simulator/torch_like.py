"""What PyTorch does on top of the runtime, under the names that its profiler records."""

from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.simulator import write_nsys, write_torch, write_xplane
from tests.simulator.machine import AUTOGRAD, MAIN, STREAM, US, Runtime

GEMM = "ampere_sgemm_128x64_tn"
NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
NCCL_STREAM = 20
RUN_BACKWARD = "<built-in method run_backward of torch._C._EngineBase object at 0x7f3a5c0014b0>"


def kernel_of(op):
    name = op.removeprefix("aten::").strip("_")
    if name.endswith("mm"):
        return GEMM
    return f"void at::native::{name}_kernel<float, 4>(int, at::detail::Array<char*, 3>)"


class Simulator(Runtime):
    def __init__(self, machine=None, seed=0, jitter=0.0, **more):
        super().__init__(machine, seed, jitter, **more)
        self.rank = None  # (rank, world size), in a distributed run
        self._tape, self._sequence, self._steps = [], 0, 0
        self._captured = None
        self._autograd_slept = None

    def save(self, path, **options):
        """Write the run in the format that the name asks for, and return the path."""
        path = Path(path)
        {".sqlite": write_nsys, ".pb": write_xplane}.get(path.suffix, write_torch).write(
            self, path, **options
        )
        return path

    @contextmanager
    def scope(self, kind, name, cause="dispatch", **more):
        """A span with a little time of its own at each end, as real ones have."""
        if self._captured is not None:
            yield
            return
        with self.span(kind, name, **more):
            self.spend(400, cause)
            yield
            self.spend(300, cause)

    @contextmanager
    def frame(self, *names):
        """Python frames, outermost first, each like `train.py(12): main`."""
        with ExitStack() as stack:
            for name in names:
                stack.enter_context(self.scope("python", name))
            yield

    @contextmanager
    def module(self, name, forward=None):
        frames = ["torch/nn/modules/module.py(1740): _call_impl", *([forward] if forward else [])]
        with self.scope("module", f"nn.Module: {name}"), self.frame(*frames):
            yield

    def range(self, name):
        """A range of the user's: NVTX, or record_function."""
        return self.scope("range", name)

    @contextmanager
    def step(self, marked=True):
        self._steps += 1
        with ExitStack() as stack:
            if marked:
                stack.enter_context(self.scope("step", f"ProfilerStep#{self._steps}"))
            yield

    @contextmanager
    def loader(self, workers=False):
        kind = "_MultiProcessingDataLoaderIter" if workers else "_SingleProcessDataLoaderIter"
        with (
            self.because("input"),
            self.frame("torch/utils/data/dataloader.py(701): __next__"),
            self.scope("annotation", f"enumerate(DataLoader)#{kind}.__next__"),
        ):
            yield

    @contextmanager
    def optimizer(self, name="Adam"):
        with (
            self.frame("torch/optim/optimizer.py(473): wrapper"),
            self.scope("annotation", f"Optimizer.step#{name}.step"),
            self.frame(f"torch/optim/{name.lower()}.py(210): step"),
        ):
            yield

    def op(self, name, *kernels, host=8 * US, grad=None, kernel=None, **where):
        """An op that takes `host` ns and launches kernels of the given lengths.

        grad is (backward node, [(op, kernel ns), ...]), which the next backward() runs.
        """
        if grad:
            self._sequence += 1
            self._tape.append((self._sequence, *grad, host, where))
        if self._captured is not None:
            self._captured += [(kernel or kernel_of(name), ns) for ns in kernels]
            return
        with self.scope("op", name, sequence=self._sequence if grad else None):
            self.spend(host, "dispatch", "at::native::dispatch", "libtorch_cpu.so")
            for ns in kernels:
                self.launch(kernel or kernel_of(name), ns, **where)

    def backward(self, after_node=lambda: None):
        """Run the tape on the autograd thread, while the main thread waits."""
        frames = ("torch/_tensor.py(570): backward", "torch/autograd/__init__.py(242): backward")
        with self.frame(*frames, RUN_BACKWARD), self.scope("os", "pthread_cond_wait"):
            self.tid = AUTOGRAD
            if self._autograd_slept and self._captured is None:
                with self.span("os", "pthread_cond_wait") as sleep:
                    sleep.start = self._autograd_slept
            while self._tape:
                sequence, node, ops, host, where = self._tape.pop()
                with self.scope("op", f"autograd::engine::evaluate_function: {node}", sequence=sequence):
                    with self.scope("op", node, sequence=sequence):
                        for name, ns in ops:
                            self.op(name, ns, host=host, **where)
                    after_node()
            self.tid, self._autograd_slept = MAIN, self.now

    @contextmanager
    def graph(self):
        """Replay the ops inside as one CUDA graph: their kernels run, and their host time is gone."""
        self._captured = []
        yield
        kernels, self._captured = self._captured, None
        with self.frame("torch/cuda/graphs.py(86): replay"):
            self.launch_graph(kernels)

    def _read_scalar(self, device=0):
        self.memcpy("DtoH", 4, pinned=True, device=device)
        self.stream_synchronize(device)

    def item(self, device=0):
        with (
            self.because("sync"),
            self.frame("<built-in method item of Tensor object at 0x7f3a4e2b8c70>"),
            self.scope("op", "aten::item"),
            self.scope("op", "aten::_local_scalar_dense"),
        ):
            self._read_scalar(device)

    def nonzero(self):
        with self.scope("op", "aten::nonzero"):
            self.launch("void cub::DeviceReduceSingleTileKernel<int>(int*, int)", 3 * US)
            with self.because("sync"):
                self._read_scalar()

    @contextmanager
    def _to(self, cause):
        with (
            self.because(cause),
            self.scope("op", "aten::to"),
            self.scope("op", "aten::_to_copy"),
            self.scope("op", "aten::copy_"),
        ):
            yield

    def to_device(self, size, pinned=False, device=0, stream=STREAM):
        """`.to("cuda")`; from pinned memory, with non_blocking=True."""
        with self._to("transfer"):
            self.memcpy("HtoD", size, pinned, device, stream)
            if not pinned:
                self.stream_synchronize(device, stream)

    def to_host(self, size):
        """`.cpu()`."""
        with self._to("sync" if size < 1 << 16 else "transfer"):
            self.memcpy("DtoH", size)
            self.stream_synchronize()

    def all_reduce(self, ns):
        """Start a collective behind the work so far. Returns the event that its users must wait for."""
        with self.scope("op", "c10d::allreduce_"), self.scope("op", "record_param_comms"):
            self.wait_event(self.record_event(), stream=NCCL_STREAM)
            with self.scope("annotation", "nccl:all_reduce"):
                self.launch(NCCL, ns, stream=NCCL_STREAM, api="cudaLaunchKernelExC")
            return self.record_event(stream=NCCL_STREAM)
