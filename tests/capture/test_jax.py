"""`whyidle run` on real JAX programs."""

import statistics
import sys

import pytest

from tests.capture.runs import (
    PROGRAMS,
    assert_blames,
    description,
    note_codes,
    only_trace,
    report,
    run,
    run_as_plain,
    script,
)

pytestmark = pytest.mark.slow
PYTHON = sys.executable
ON_CPU = {"JAX_PLATFORMS": "cpu"}


@pytest.mark.parametrize("mode", ["plain", "flax"])
@pytest.mark.thorough
def test_the_training_step_is_found_and_the_slow_function_named(tmp_path, mode):
    run_as_plain(tmp_path, [PYTHON, PROGRAMS / "jax_loop.py", mode], "--steps", 5, env=ON_CPU)
    trace = only_trace(tmp_path)
    assert (description(tmp_path)["engine"], trace["step_source"]) == ("jax", "optimizer")
    assert trace["run"]["steps"] == 160
    assert min(trace["unprofiled_step_ns"]) >= 20e6
    assert report(tmp_path)["window"]["steps"] == 5
    assert_blames(tmp_path, "host_code", "make_batch")


@pytest.mark.thorough
def test_compiling_in_every_step_is_in_the_trace(tmp_path):
    run(tmp_path, "--warmup", 0, "--", PYTHON, PROGRAMS / "jax_loop.py", "recompiles", env=ON_CPU)
    trace = only_trace(tmp_path)
    assert b"): backend_compile" in (tmp_path / trace["file"]).read_bytes()


def test_a_jitted_function_still_does_all_that_it_did(tmp_path):
    text = """
import cloudpickle, functools, inspect, jax, jax.numpy as jnp
def double(x, by=2):
    "Twice."
    return by * x
class Model:
    @functools.partial(jax.jit, static_argnums=0)
    def apply(self, x): return x + 1
@jax.jit(donate_argnums=0)
def consume(x): return x - 1
f, x = jax.jit(double, static_argnames="by"), jnp.ones(2)
print(f(x, by=3), f.__name__, f.__doc__, inspect.signature(f), isinstance(f, jax.stages.Wrapped))
print(f.lower(x).compile()(x), f.eval_shape(x), jax.vmap(f)(x), jax.grad(f)(1.0), jax.jit(f)(x))
print(cloudpickle.loads(cloudpickle.dumps(f))(x), Model().apply(x), consume(x + 1))
print(jax.pmap(double)(x[None]), jax.export.export(f)(x).fun_name)
for _ in range(20):
    f(x)
with jax.profiler.trace("own"):
    f(x)
"""
    folder = tmp_path / "capture"
    done = run_as_plain(
        folder, [PYTHON, script(tmp_path, text)], "--warmup", 0, "--steps", 1000, env=ON_CPU, cwd=tmp_path
    )
    assert (folder / "capture.json").exists(), done.stderr
    assert "own_profiler" in note_codes(folder)


@pytest.mark.thorough
def test_annotations_and_a_block_beside_torch(tmp_path):
    text = """
import time, jax.numpy as jnp, torch
from whyidle.capture import annotate, profile, step
x = jnp.ones(2) + 1
with profile():
    for _ in range(6):
        step()
        with annotate("load", input=True):
            time.sleep(0.1)
        x + 1
"""
    run(tmp_path / "capture", "--", PYTHON, script(tmp_path, text), env=ON_CPU)
    assert description(tmp_path / "capture")["engine"] == "jax"
    assert_blames(tmp_path / "capture", "input")


@pytest.mark.parametrize("mark", ["", "step()"])
@pytest.mark.thorough
def test_the_true_step_includes_the_work_that_the_host_ran_ahead_of(tmp_path, mark):
    text = f"""
import time, jax, jax.numpy as jnp
from whyidle.capture import step
def device_work(x):
    time.sleep(0.05)
    return x
work = jax.jit(lambda x: jax.pure_callback(device_work, x, x) + (x @ x).mean())
x = jnp.zeros((200, 200))
for _ in range(80):
    x = work(x)
    {mark}
x.block_until_ready()
"""
    run(tmp_path / "capture", "--", PYTHON, script(tmp_path, text), env=ON_CPU)
    assert statistics.mean(only_trace(tmp_path / "capture")["unprofiled_step_ns"]) >= 40e6


@pytest.mark.parametrize("options", [(), ("--warmup", 0, "--steps", 1000)], ids=["default", "at_once"])
@pytest.mark.thorough
def test_every_pair_of_transforms_gives_the_values_of_a_plain_run(tmp_path, options):
    done = run_as_plain(tmp_path, [PYTHON, PROGRAMS / "jax_transform_pairs.py"], *options, env=ON_CPU)
    values = dict(line.split(": ") for line in done.stdout.splitlines())
    assert len(values) == 81 and sum("Error" not in value for value in values.values()) > 60
    # The slope of w * w * w at 5.
    assert values["ahead of time of grad"] == values["export of grad"] == "[75.0, 75.0]"
    assert "failed" not in done.stderr


@pytest.mark.thorough
def test_jit_and_what_it_returns_are_jaxs_own(tmp_path):
    text = """
import pickle, jax
double = jax.jit(lambda x: 2 * x)
print(type(double), sorted(vars(double)), sorted(vars(jax.grad(double))))
print(pickle.dumps((jax.jit, jax.pmap)), jax.jit.__code__.co_filename)
"""
    run_as_plain(tmp_path / "capture", [PYTHON, script(tmp_path, text)], env=ON_CPU)


STEPS = """
import time, jax, jax.numpy as jnp
from functools import partial
def train(w):
    return w - 0.01 * jax.grad(lambda w: (w * w).sum())(w)
weights = jnp.ones(1)
scale = jax.jit(lambda w: 1 * w)
{setup}
for _ in range(30):
    time.sleep(0.01)
    weights = step(scale(jnp.abs(weights)))
print(weights)
"""


@pytest.mark.parametrize(
    ("setup", "source"),
    [
        ("step = jax.pmap(train)", "optimizer"),
        ("step = lambda w: jax.jit(lambda w: train(w))(w)", "optimizer"),
        ("step = jax.jit(lambda w: (jax.debug.callback(len, w), train(w))[1])", "optimizer"),
        ("jax.config.update('jax_debug_nans', True); step = jax.jit(train)", "optimizer"),
        ("step = jax.jit(partial(jax.lax.fori_loop, 0, 2, lambda _, w: train(w)))", "optimizer"),
        ("scale = abs; step = jax.jit(train).lower(weights).compile()", "module"),
    ],
    ids=["pmap", "jitted_in_each_step", "with_an_effect", "debug_nans", "a_loop_of_jaxs", "ahead_of_time"],
)
@pytest.mark.thorough(after=1)
def test_each_way_to_call_compiled_code_makes_steps(tmp_path, setup, source):
    program = [PYTHON, script(tmp_path, STEPS.format(setup=setup))]
    run_as_plain(tmp_path / "capture", program, "--warmup", 0, "--steps", 5, env=ON_CPU)
    trace = only_trace(tmp_path / "capture")
    assert (trace["step_source"], trace["run"]["steps"]) == (source, 30)


@pytest.mark.thorough
def test_jaxs_check_for_nans_still_raises(tmp_path):
    text = """
import jax
jax.config.update("jax_debug_nans", True)
divide = jax.jit(lambda x: x / x)
for x in (1.0, 2.0, 0.0):
    try:
        print(divide(jax.numpy.array(x)))
    except FloatingPointError:
        print("raised")
"""
    done = run_as_plain(tmp_path / "capture", [PYTHON, script(tmp_path, text)], env=ON_CPU)
    assert done.stdout.startswith("1.0\n1.0\n") and done.stdout.endswith("raised\n")
