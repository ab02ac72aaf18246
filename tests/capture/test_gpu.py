"""Kernels under each engine. These need an NVIDIA GPU."""

import sys

import pytest

from tests import parts
from tests.capture.runs import PROGRAMS, TRAIN, description, only_trace, report, run, run_as_plain, script
from whyidle.capture.doctor import probe
from whyidle.capture.doctor.frameworks import PROBES
from whyidle.capture.folder import smi

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(not smi.query("gpu", "name"), reason="there is no GPU"),
]


def need_gpu_in(python, framework):
    found = probe.ask(str(python), framework, PROBES[framework])
    parts.need(found.get("gpu"), f"a CUDA build of {framework}")


def assert_kernels(folder):
    found = report(folder)
    assert found["devices"][0]["extent"]["linked_kernels"] > 0
    assert found["verdict"]["label"] == "host_code_bound"
    # Matched by the UUID that the driver gave the program.
    assert len({sample["index"] for sample in description(folder)["gpu_samples"]}) == 1
    return found


@pytest.mark.parametrize("engine", ["torch", "nsys"])
def test_torch_kernels(tmp_path, engine):
    need_gpu_in(sys.executable, "torch")
    env = {"WHYIDLE_NSYS": parts.nsys()} if engine == "nsys" else {}
    program = [sys.executable, TRAIN, "--device", "cuda", "--steps", 300]
    run(tmp_path, "--engine", engine, "--steps", 40, "--", *program, env=env)
    assert any(op["name"].startswith("aten::") for op in assert_kernels(tmp_path)["ops"])


def test_kernels_of_worker_threads_and_of_a_loader_with_workers(tmp_path):
    need_gpu_in(sys.executable, "torch")
    program = [sys.executable, TRAIN, "--device", "cuda", "--steps", 400]
    run(tmp_path / "threads", "--seconds", 4, "--", *program, "--thread")
    run(tmp_path / "loader", "--", *program, "--workers", 2)
    for name in ("threads", "loader"):
        assert report(tmp_path / name)["devices"][0]["extent"]["linked_kernels"] > 0


GRAPH = """
import time, torch
torch.manual_seed(0)
model, batch = torch.nn.Linear(8, 1).cuda(), torch.ones(4, 8, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
def train():
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
def prepare_batch():
    time.sleep(0.02)
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(3):
        train()
torch.cuda.current_stream().wait_stream(side)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    train()
for _ in range(200):
    prepare_batch()
    graph.replay()
print(f"{model.bias.item():.4f}")
"""


@pytest.mark.parametrize("warmup", [3, 0], ids=["timing", "recording"])
def test_a_cuda_graph_is_captured_undisturbed_and_its_replays_are_the_steps(tmp_path, warmup):
    need_gpu_in(sys.executable, "torch")
    folder = tmp_path / "capture"
    run_as_plain(folder, [sys.executable, script(tmp_path, GRAPH)], "--warmup", warmup, "--steps", 40)
    assert (only_trace(folder)["step_source"], len(only_trace(folder)["profiled_step_ns"])) == (
        "optimizer",
        40,
    )
    assert_kernels(folder)


def test_jax_kernels(tmp_path):
    need_gpu_in(sys.executable, "jax")
    run_as_plain(tmp_path, [sys.executable, PROGRAMS / "jax_loop.py", "plain"])
    assert description(tmp_path)["engine"] == "jax"
    assert_kernels(tmp_path)


def test_tensorflow_kernels(tmp_path):
    python = parts.python_with("tensorflow")
    need_gpu_in(python, "tensorflow")
    run(tmp_path, "--", python, parts.ROOT / "examples/dqn.py")
    assert_kernels(tmp_path)


def test_the_doctors_trial_sees_kernels():
    need_gpu_in(sys.executable, "torch")
    done = parts.whyidle("doctor", "--trial", "--python", sys.executable)
    assert done.returncode == 0 and "kernels of torch were recorded" in done.stdout, done.stdout


def test_a_worker_that_is_forked_after_cpu_steps_can_use_the_gpu(tmp_path):
    need_gpu_in(sys.executable, "torch")
    text = """
import multiprocessing, time, torch
for _ in range(300):
    torch.nn.Identity()(torch.ones(1))
    time.sleep(0.01)
child = multiprocessing.get_context("fork").Process(target=lambda: torch.ones(1, device="cuda"))
child.start()
child.join()
print(child.exitcode)
"""
    assert run_as_plain(tmp_path / "capture", [sys.executable, script(tmp_path, text)]).stdout == "0\n"


def test_a_program_on_the_last_gpu_gets_no_other_context_and_its_children_exit(tmp_path):
    need_gpu_in(sys.executable, "torch")
    text = """
import os, sys, time, torch
gpus = range(torch.cuda.device_count())
model = torch.nn.Linear(2, 2, device=gpus[-1])
for turn in range(8):
    model(torch.ones(2, device=gpus[-1]))
    if os.fork() == 0:
        sys.exit(3)
    print(os.wait()[1] >> 8, flush=True)
print([torch._C._cuda_hasPrimaryContext(gpu) for gpu in gpus])
"""
    program = [sys.executable, script(tmp_path, text)]
    run_as_plain(tmp_path / "capture", program, "--warmup", 0, "--steps", 3, timeout=300)
