"""A step is one update of the model, and the ranks of a job are profiled over the same ones."""

import json
import sys

import pytest

from tests import parts
from tests.capture.runs import PROGRAMS, assert_blames, description, only_trace, report, run, script, torchrun

pytestmark = pytest.mark.slow
PYTHON = sys.executable
FAULTS = PROGRAMS / "faults"
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.thorough
def test_a_call_for_each_group_of_parameters_is_one_step(tmp_path):
    run(tmp_path, "--", PYTHON, FAULTS / "step_for_each_group.py")
    assert only_trace(tmp_path)["run"]["steps"] == 100
    assert_blames(tmp_path, "host_code", "fetch_batch")


UPDATES = """
import torch
weights = [torch.ones(1, requires_grad=True) for _ in range(12)]
optimizer = torch.optim.SGD([{"params": [weight]} for weight in weights], lr=0.1)
groups = optimizer.param_groups
class Wrapper(torch.optim.Optimizer):
    def step(self):
        optimizer.step()
        optimizer.step()
wrapper = Wrapper(weights, {})
for turn in range(20):
    sum(group["params"][0] for group in groups).backward()
"""
FORMS = {
    "more groups than a rival needs": """
    for group in groups:
        optimizer.param_groups = [group]
        optimizer.step()""",
    "groups that are emptied": """
    for group, weight in zip(groups, weights):
        for each in groups:
            each["params"] = [weight] * (each is group)
        optimizer.step()
    for group, weight in zip(groups, weights):
        group["params"] = [weight]""",
    "parameters that are replaced": """
    optimizer.step()
    if turn > 0:
        weights.append(torch.ones(1, requires_grad=True))
        groups[0]["params"] = weights[-1:]""",
    "an optimizer inside another": "    wrapper.step()",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.thorough(after=1)
def test_other_forms_of_one_update(tmp_path, form):
    run(tmp_path / "capture", "--warmup", 0, "--", PYTHON, script(tmp_path, UPDATES + FORMS[form]))
    assert only_trace(tmp_path / "capture")["run"]["steps"] == 20


FOLDS = """
import time, torch
kept = []  # so that no optimizer has the id of an earlier one
for fold in range({folds}):
    weights = [torch.ones(fold + 1, requires_grad=True) for _ in range({members})]
    kept += (optimizers := [torch.optim.SGD([weight], lr=0.1) for weight in weights])
    for turn in range({turns}):
        time.sleep(0.01)
        sum(weights).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
"""


@pytest.mark.parametrize(("folds", "turns", "members"), [(15, 20, 3), (100, 3, 1), (1, 300, 3)])
@pytest.mark.thorough(after=1)
def test_a_new_optimizer_goes_on_with_the_steps_of_the_one_it_replaces(tmp_path, folds, turns, members):
    program = script(tmp_path, FOLDS.format(folds=folds, turns=turns, members=members))
    run(tmp_path / "capture", "--", PYTHON, program)
    trace = only_trace(tmp_path / "capture")
    assert trace["run"]["steps"] == 300 and trace["unprofiled_step_ns"]


@pytest.mark.parametrize("stage", [2, 3])
@pytest.mark.thorough
def test_deepspeeds_zero(tmp_path, tmp_path_factory, stage):
    env = {
        **ON_LOOPBACK,
        "PYTHONPATH": parts.deepspeed(),
        "DS_ACCELERATOR": "cpu",
        "TORCHDYNAMO_DISABLE": 1,
        "TRITON_CACHE_DIR": tmp_path_factory.mktemp("triton"),
    }
    done = run(tmp_path, "--", PYTHON, *torchrun(1), PROGRAMS / "deepspeed_zero.py", stage, env=env)
    assert "loss 0." in done.stdout
    assert (only_trace(tmp_path)["step_source"], only_trace(tmp_path)["run"]["steps"]) == ("optimizer", 60)
    assert "fetch_batch" in json.dumps(report(tmp_path)["findings"])


@pytest.mark.thorough
def test_a_loader_on_one_rank_alone(tmp_path):
    done = run(tmp_path, "--", PYTHON, *torchrun(2), FAULTS / "uneven_ranks.py", env=ON_LOOPBACK)
    first, second = done.stdout.splitlines()
    assert first == second != "profiled [] to []"
    assert "different_steps" not in [warning["code"] for warning in report(tmp_path)["warnings"]]

    # Ranks on machines with no folder in common cannot agree, and are then not compared.
    capture = description(tmp_path)
    capture["traces"][1]["run"]["steps_after_profiler"] += 8
    (tmp_path / "capture.json").write_text(json.dumps(capture))
    found = report(tmp_path)
    assert "different_steps" in [warning["code"] for warning in found["warnings"]]
    assert "profiled over different steps" in found["job"]["headline"] and not found["job"]["late_ranks"]
