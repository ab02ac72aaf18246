"""`whyidle run` on real TensorFlow programs, in an environment without whyidle."""

import pytest

from tests import parts
from tests.capture.runs import assert_blames, description, only_trace, report, run, script

pytestmark = pytest.mark.slow
START = """
import time, keras, numpy as np, tensorflow as tf
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, name="head")])
x = np.ones((400, 4), "float32")
def simulate():
    time.sleep(0.1)
"""
FIT = """
class Slow(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None): simulate()
model.compile("sgd", "mse")
model.fit(x, x[:, :2], batch_size=8, verbose=0, callbacks=[Slow()])
"""
OWN_LOOP = """
optimizer = keras.optimizers.SGD()
@{decorator}
def train(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(model(batch))
        if loss > 1e9:  # AutoGraph must still convert this
            loss = 0.5 * loss
    optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))
for _ in range(50):
    simulate()
    train(x)
"""
ANNOTATED = """
from whyidle.capture import annotate, annotate_modules, step
annotate_modules(model)
for _ in range(50):
    step()
    with annotate("replay", input=True):
        simulate()
    model(x)
"""


def record(tmp_path, text):
    folder = tmp_path / "capture"
    run(folder, "--steps", 8, "--", parts.python_with("tensorflow"), script(tmp_path, START + text))
    assert description(folder)["engine"] == "tensorflow"
    return folder


@pytest.mark.parametrize(
    ("text", "source", "steps"),
    [
        (FIT, "optimizer", 8),
        (OWN_LOOP.format(decorator="tf.function"), "optimizer", 8),
        (OWN_LOOP.format(decorator="(lambda eager: eager)"), "optimizer", 8),
        ("for _ in range(50):\n    simulate()\n    model(x)", "module", 8),
    ],
    ids=["fit", "compiled", "eager", "inference"],
)
@pytest.mark.thorough(after=1)
def test_steps_are_found_and_the_slow_function_named(tmp_path, text, source, steps):
    folder = record(tmp_path, text)
    trace = only_trace(folder)
    assert (trace["step_source"], len(trace["profiled_step_ns"])) == (source, steps)
    assert min(trace["profiled_step_ns"]) >= 1e8
    assert report(folder)["window"]["steps"] == steps
    assert_blames(folder, "host_code", "simulate")


@pytest.mark.thorough
def test_annotations(tmp_path):
    folder = record(tmp_path, ANNOTATED)
    trace = only_trace(folder)
    assert trace["step_source"] == "marks"
    assert b"nn.Module: head" in (folder / trace["file"]).read_bytes()
    assert_blames(folder, "input")
