"""Each example, through the command: the report must name the fault that was planted.

GPUs are hidden, so that every machine checks the same thing: the host's side.
"""

import json
import subprocess
import sys

import pytest

from tests import parts
from tests.capture import runs

pytestmark = pytest.mark.slow
EXAMPLES = parts.ROOT / "examples"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def record(folder, *words, **env):
    runs.run(folder, *words, env=NO_GPU | env, cwd=folder.parent)
    return folder


@pytest.mark.thorough
def test_two_runs_of_a_physics_informed_network(tmp_path):
    program = ["--", sys.executable, EXAMPLES / "pinn.py", "--iterations", 1000]
    fixed, slow = record(tmp_path / "fixed", *program, "--fixed"), record(tmp_path / "slow", *program)
    assert "torch_function_mode" in [finding["id"] for finding in runs.report(slow)["findings"]]
    assert "torch_function_mode" not in [finding["id"] for finding in runs.report(fixed)["findings"]]
    done = parts.whyidle("compare", fixed, slow, "--json", "-o", tmp_path / "compare.html")
    assert done.returncode == 0, done.stderr
    comparison = json.loads(done.stdout)
    assert comparison["unit"] == "step"
    assert any("torch.default_device" in row["key"] for row in comparison["environment"])
    assert "__torch_function__" in done.stdout
    assert "__torch_function__" in (tmp_path / "compare.html").read_text(encoding="utf-8")


def test_one_linear_layer(tmp_path):
    folder = record(tmp_path / "capture", "--", sys.executable, EXAMPLES / "tiny_model.py")
    runs.assert_blames(folder, "dispatch")


@pytest.mark.thorough
def test_ppo_with_a_slow_environment(tmp_path):
    folder = record(tmp_path / "capture", "--", sys.executable, EXAMPLES / "ppo.py", "--cycles", 3)
    trace, place = runs.only_trace(folder), runs.part_of(runs.report(folder), "other")["place"]
    assert (trace["step_source"], trace["run"]["steps"]) == ("optimizer", 960)
    assert (place["class_name"], place["function"]) == ("Swarm", "move_each_particle")
    assert (folder / trace["file"]).stat().st_size < 20e6


@pytest.mark.thorough
def test_libtorch_under_nsys(tmp_path):
    env = {"WHYIDLE_NSYS": parts.nsys()}
    build = [sys.executable, EXAMPLES / "libtorch/build.py", "-o", tmp_path / "layers"]
    subprocess.run(build, env=runs.environment(**env), check=True)
    folder = record(tmp_path / "capture", "--", "./layers", **env)
    report = runs.report(folder)
    assert report["window"]["steps"] == 10
    assert {"aten::mm", "aten::tanh"} <= {op["name"] for op in report["ops"]}
    assert report["findings"][0]["id"] == "dispatch"


@pytest.mark.thorough
def test_keras_dqn(tmp_path):
    python = parts.python_with("tensorflow")
    folder = record(tmp_path / "capture", "--", python, EXAMPLES / "dqn.py")
    runs.assert_blames(folder, "host_code", "step")
    assert "dqn.py" in str(runs.report(folder)["findings"][0]["where"])
