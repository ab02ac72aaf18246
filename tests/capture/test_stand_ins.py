"""Nothing of ours may travel with the program's classes, objects and functions, or change what they do."""

import sys

import pytest

from tests import parts
from tests.capture.runs import HARM, description, note_codes, only_trace, run, run_as_plain, script

pytestmark = pytest.mark.slow
PYTHON = sys.executable
FIVE_AT_ONCE = ("--warmup", 0, "--steps", 5)


@pytest.mark.parametrize("name", ["jax_transforms", "jax_pickles"])
@pytest.mark.thorough
def test_jax(tmp_path, name):
    run_as_plain(tmp_path, [PYTHON, HARM / f"{name}.py"], env={"JAX_PLATFORMS": "cpu"})


def test_a_model_and_an_optimizer_are_pickled_by_value(tmp_path):
    run_as_plain(tmp_path, [PYTHON, HARM / "sends_model_away.py"])
    assert description(tmp_path)["engine"] == "torch"


SENDS_AWAY = """
import subprocess, sys, cloudpickle, jax, torch
from os import _exit
from jax.profiler import start_trace
class Net(torch.nn.Linear):
    def forward(self, x): return 2 * super().forward(x)
class Descent(torch.optim.SGD):
    def step(self): return super().step()
model = Net(2, 1)
optimizer = Descent(model.parameters(), lr=0.1)
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 5)
compiled = torch.compile(model, backend="eager")
everything = [model, optimizer, schedule, compiled, _exit, start_trace, jax.jit(lambda x: x), torch.__spec__]
everything += [torch.compiler.disable(lambda x: x), compiled.dynamo_ctx.enter_exit_hooks]
sent = []
for turn in range(12):
    compiled(torch.ones(2)).sum().backward()
    optimizer.step()
    schedule.step()
    if turn % 4 == 2:  # while the profiler runs, and after
        sent.append(cloudpickle.dumps(everything))
print([b"whyidle.capture" in each for each in sent])
load = "import pickle, sys; print([type(each).__name__ for each in pickle.load(sys.stdin.buffer)])"
sys.stdout.flush()
subprocess.run([sys.executable, "-E", "-c", load], input=sent[0], check=True)
"""


@pytest.mark.thorough
def test_what_is_sent_away_loads_in_a_process_without_whyidle(tmp_path):
    done = run_as_plain(tmp_path / "capture", [PYTHON, script(tmp_path, SENDS_AWAY)], *FIVE_AT_ONCE)
    assert done.stdout.startswith("[False, False, False]\n")
    assert only_trace(tmp_path / "capture")["run"]["steps"] == 12


@pytest.mark.thorough
def test_torchscript_still_compiles_a_named_range(tmp_path):
    text = """
import torch
@torch.jit.script
def double(x):
    with torch.autograd.profiler.record_function("double"):
        return 2 * x
print(double(torch.ones(1)), torch.jit.script(torch.nn.Linear(1, 1, bias=False))(torch.zeros(1)).item())
"""
    run_as_plain(tmp_path / "capture", [PYTHON, script(tmp_path, text)])


@pytest.mark.thorough
def test_a_tensorflow_function_gets_no_attribute(tmp_path):
    text = """
import keras, tensorflow as tf
weight, optimizer = keras.Variable(1.0), keras.optimizers.SGD()
@tf.function
def train():
    optimizer.apply([tf.constant(1.0)], [weight])
for _ in range(10):
    train()
print(sorted(vars(train)), sorted(vars(optimizer)), weight.numpy())
"""
    folder = tmp_path / "capture"
    run_as_plain(folder, [parts.python_with("tensorflow"), script(tmp_path, text)], *FIVE_AT_ONCE)
    assert only_trace(folder)["step_source"] == "optimizer"


def test_the_programs_warnings_and_its_standard_error_stay_its_own(tmp_path):
    text = """
import io, sys, warnings, torch
sys.stderr = io.StringIO()
model = torch.nn.Identity()
for _ in range(20):
    warnings.warn("shown once")
    model(torch.ones(1))
print(sys.stderr.getvalue().count("UserWarning: shown once"), len(warnings.filters))
with torch.autograd.profiler.profile():
    print("whyidle:" in sys.stderr.getvalue())
"""
    done = run_as_plain(tmp_path / "capture", [PYTHON, script(tmp_path, text)], "--warmup", 0, "--steps", 9)
    assert done.stdout.startswith("1 ")


def test_a_framework_that_cannot_be_hooked_is_still_recorded_and_says_so(tmp_path):
    script(tmp_path, "__version__ = '99'", "jax.py")
    text = "import jax, torch\nmodel = torch.nn.Identity()\nfor _ in range(9): model(torch.ones(1))"
    done = run(tmp_path / "capture", *FIVE_AT_ONCE, "--", PYTHON, script(tmp_path, text))
    assert "cannot follow this version of jax" in done.stderr
    assert note_codes(tmp_path / "capture") == ["no_hooks"]
    assert description(tmp_path / "capture")["engine"] == "torch"
