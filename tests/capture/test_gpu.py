"""Kernels under each engine. These need an NVIDIA GPU."""

import sys

import pytest

from tests import parts
from tests.capture.runs import TRAIN, description, report, run
from whyidle.capture.folder import smi
from whyidle.capture.frameworks import FRAMEWORKS, probe

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.skipif(not smi.query("gpu", "name"), reason="there is no GPU"),
]


def assert_kernels(folder):
    found = report(folder)
    assert found["devices"][0]["extent"]["linked_kernels"] > 0
    assert found["verdict"]["label"] == "host_code_bound"
    assert description(folder)["gpu_samples"]
    return found


@pytest.mark.parametrize("engine", ["torch", "nsys"])
def test_torch_kernels(tmp_path, engine):
    parts.need(
        probe.ask(sys.executable, "torch", FRAMEWORKS["torch"].probe).get("gpu"), "a CUDA build of torch"
    )
    env = {"WHYIDLE_NSYS": parts.nsys()} if engine == "nsys" else {}
    run(
        tmp_path, "--engine", engine, "--", sys.executable, TRAIN, "--device", "cuda", "--steps", 300, env=env
    )
    assert any(op["name"].startswith("aten::") for op in assert_kernels(tmp_path)["ops"])


def test_tensorflow_kernels(tmp_path):
    python = parts.python_with("tensorflow")
    parts.need(
        probe.ask(str(python), "tensorflow", FRAMEWORKS["tensorflow"].probe).get("gpu"),
        "a CUDA build of TensorFlow",
    )
    run(tmp_path, "--", python, parts.ROOT / "examples/dqn.py")
    assert_kernels(tmp_path)
