"""Runs the advice's code. `python snippets.py FRAMEWORK` reads {name: code} as JSON from its input.

Each case is the code that a snippet replaces, and the same with SNIPPET in it. Both must give one `result`.
"""

import contextlib
import json
import re
import sys

import numpy as np

TORCH = """
import gc, time, torch, gymnasium
from torch.utils.data import DataLoader
torch.manual_seed(0)
class Model(torch.nn.Linear):
    def forward(self, input):
        return super().forward(input).tanh()
model, x = Model(4, 4), torch.randn(6, 4)
batch, mask, a, b, condition = x, x > 0, x + 1, x - 1, x.sum() > 0
q, k, v = torch.randn(3, 1, 2, 6, 4)
def train(optimizer, batches=(x, x)):
    for batch in batches:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    assert list(model.state_dict()) == ["weight", "bias"]
    return model.weight.detach()
sgd = lambda *batches: train(torch.optim.SGD(model.parameters(), 0.1), *batches)
def TrainingArguments(**settings):
    import transformers
    usual = dict(use_cpu=True, max_steps=4, per_device_train_batch_size=2, dataloader_num_workers=1)
    arguments = transformers.TrainingArguments("out", report_to=[], **{**usual, **settings})
    trainer = transformers.Trainer(small_gpt(), arguments, train_dataset=[
        dict.fromkeys(["input_ids", "labels"], torch.arange(4) + row) for row in range(8)])
    return trainer.train().training_loss
def small_gpt():
    import transformers
    drops = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    sizes = dict(vocab_size=16, n_positions=16, n_embd=8, n_layer=1, n_head=1, eos_token_id=0)
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **drops))
def Trainer(**settings):
    import lightning
    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return self.model(batch).float().square().mean()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)
    module = Module()
    module.model = model
    lightning.Trainer(max_epochs=2, accelerator="cpu", logger=False, **settings).fit(module, DataLoader(x))
    return model.weight.detach()
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import AsyncCheckpointIO
from torch.nn.parallel import DistributedDataParallel
if not torch.distributed.is_initialized():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
"""
JAX = """
import jax, jax.numpy as jnp
x, w = jax.random.normal(jax.random.key(0), (2, 4, 4))
q, k, v = jax.random.normal(jax.random.key(0), (3, 1, 6, 2, 4))
train_step = lambda x: x @ w
result = losses = next_batch = x
"""
TENSORFLOW = """
import tensorflow as tf, keras
keras.utils.set_random_seed(0)
x, dataset, f = tf.random.normal((4, 4)), tf.data.Dataset.range(8), lambda n: n * 2
"""


def setting(result):
    return f"result = {result}", f"SNIPPET\nresult = {result}"


def value(before, after="SNIPPET"):
    return f"result = {before}", f"result = {after}"


TRAINER, LIGHTNING, SETTING = value("TrainingArguments()"), value("Trainer()"), setting("sgd()")
LOADER = value("sgd(DataLoader(x, num_workers=1))", "sgd(SNIPPET)")
OPTIMIZER = value("train(torch.optim.Adam(model.parameters()))", "train(SNIPPET)")
INFERENCE = ("result = model(x).detach()", "SNIPPET\n    result = model(x)")
DECORATOR = ("result = x @ x", "SNIPPET\ndef step(x): return x @ x\nresult = step(x)")
ENVIRONMENTS = 'make_env = lambda: gymnasium.make("CartPole-v1")\n'
TORCH_CASES = {
    **dict.fromkeys(
        [
            "threads.torch",
            "not_deterministic",
            "freeze_gc",
            "cheaper_collections.manual_gc",
            "rarer_gc",
            "let_it_sleep",
            "no_anomaly_detection",
            "no_default_device",
            "no_cudnn_benchmark",
            "use_cpu.torch",
            "other_attention",
            "channels_last",
            "compile_once.torch",
            "tf32.torch",
            "compile.torch",
            "cuda_graphs.torch",
        ],
        SETTING,
    ),
    **dict.fromkeys(
        [
            "fused_adamw_in_trainer",
            "start_workers.hf_trainer",
            "persistent_workers.hf_trainer",
            "no_nan_filter",
            "deeper_prefetch.hf_trainer",
            "pin_memory.hf_trainer",
            "autocast.hf_trainer",
            "compile.hf_trainer",
            "cuda_graphs.hf_trainer",
            "validate_less.hf_trainer",
            "save_less.hf_trainer",
        ],
        TRAINER,
    ),
    **dict.fromkeys(
        [
            "no_anomaly_detection.lightning",
            "autocast.lightning",
            "validate_less.lightning",
            "save_in_background.lightning",
        ],
        LIGHTNING,
    ),
    **dict.fromkeys(
        ["start_workers", "persistent_workers", "one_loader", "deeper_prefetch", "out_of_order"], LOADER
    ),
    **dict.fromkeys(["fused_optimizer", "grouped_optimizer"], OPTIMIZER),
    **dict.fromkeys(["validate_faster.torch", "no_gradients", "autocast.torch"], INFERENCE),
    "save_less.lightning": value("Trainer()", "Trainer(callbacks=[SNIPPET])"),
    "cuda_graphs.compiled": value("model(x).detach()", "SNIPPET(x).detach()"),
    "static_cache.generate": (
        "result = small_gpt().generate(torch.tensor([[1]]), max_new_tokens=4)",
        "model = small_gpt()\nresult = SNIPPET",
    ),
    "load_in_workers": LOADER,
    "stack_arrays": ("result = x", "import numpy as np\narrays = list(x.numpy())\nresult = SNIPPET"),
    "foreach_average": (
        "result = 0.999 * a + 0.001 * b",
        "averages, weights = [a], [b]\nSNIPPET\nresult = a",
    ),
    "sparse_embedding": value("torch.nn.Embedding(5, 2).weight.detach()", "SNIPPET.weight.detach()"),
    "no_graph_breaks": value("model(x).detach()", "SNIPPET(x).detach()"),
    "one_iterator": ("result = x[:1]", "loader = DataLoader(x)\nSNIPPET\nresult = next(batches)"),
    "sum_on_gpu": (
        "result = sum(loss.item() for loss in x[0])",
        "total = 0\nfor loss in x[0]: SNIPPET\nresult = total",
    ),
    "flag_on_gpu": ("result = bool(x.log().isnan().any())", "bad, x = False, x.log()\nSNIPPET\nresult = bad"),
    "collect_on_gpu": ("result = [row.tolist() for row in x]", "results = list(x)\nresult = SNIPPET"),
    "print_seldom": (
        "result = [0, 100]",
        "result = []\nfor step in range(200):\n SNIPPET result.append(step)",
    ),
    "fixed_shape": ("result = x[mask].sum()", "x = x.masked_fill(~mask, torch.nan)\nresult = SNIPPET.sum()"),
    "fixed_shape.mean": (
        "result = x[x[:, 0] > 0].mean()",
        "mask = x[:, 0] > 0\nx[~mask] = torch.nan\nmask = mask[:, None]\nresult = SNIPPET",
    ),
    "choose_on_gpu": value("a if condition else b"),
    "constants_once": value("torch.tensor([0.5])"),
    "move_to_gpu": SETTING,
    "pin_memory.torch": value("batch"),
    "copy_results_early.torch": ("result = x", "buffer, result = torch.empty_like(x), x\nresult = SNIPPET"),
    "fused_attention.torch": (
        "hide = torch.ones(6, 6).triu(1).bool()\n"
        "result = (q @ k.mT / 2).masked_fill(hide, -torch.inf).softmax(-1) @ v",
        "mask = ~torch.ones(6, 6).triu(1).bool()\nresult = SNIPPET",
    ),
    "attention_fell_back": ("result = x", "with SNIPPET: result = x"),
    "exchange_less.torch": (
        "result = sgd()",
        "own, model = model, DistributedDataParallel(model)\nSNIPPET\n    model = own\n    result = sgd()",
    ),
    "no_buffer_broadcast": value("model(x).detach()", "SNIPPET(x).detach()"),
    "more_environments": (
        ENVIRONMENTS + "result = make_env().reset(seed=0)[0]",
        ENVIRONMENTS + "result = SNIPPET.reset(seed=0)[0][0]",
    ),
}
JAX_CASES = {
    "compile_step.jax": setting("train_step(x)"),
    **dict.fromkeys(["tf32.jax", "no_anomaly_detection.jax"], setting("x @ w")),
    "copy_results_early.jax": setting("x"),
    **dict.fromkeys(["read_seldom.jax", "copy_ahead.jax", "time_correctly.jax"], value("x")),
    "autocast.jax": value("x @ w", "(SNIPPET).astype(float)"),
    "compile.jax": DECORATOR,
    "fused_attention.jax": (
        "q, k, v = (each.swapaxes(1, 2) for each in (q, k, v))\n"
        "result = (jax.nn.softmax(q @ k.mT / 2) @ v).swapaxes(1, 2)",
        "result = SNIPPET",
    ),
}
TENSORFLOW_CASES = {
    **dict.fromkeys(
        ["use_cpu.tensorflow", "not_eager", "tf32.tensorflow", "time_correctly.tensorflow"], setting("x @ x")
    ),
    **dict.fromkeys(["compile_step.tensorflow", "compile_once.tensorflow", "compile.tensorflow"], DECORATOR),
    "prefetch": value("list(dataset.map(f))", "list(SNIPPET)"),
    "autocast.tensorflow": setting("tf.cast(keras.layers.Dense(2, kernel_initializer='ones')(x), float)"),
}
CASES = {"torch": (TORCH, TORCH_CASES), "jax": (JAX, JAX_CASES), "tensorflow": (TENSORFLOW, TENSORFLOW_CASES)}
# What a reader would write for the dots, and on a machine with no GPU.
FILLED_IN = {
    r"DataLoader\(\.\.\., (?=num_workers)": "DataLoader(x, ",
    r"DataLoader\(\.\.\.": "DataLoader(x, num_workers=1",
    r"compile\(\.\.\.": "compile(model",
    r"Embedding\(\.\.\.": "Embedding(5, 2",
    r"generate\(\.\.\.": "generate(torch.tensor([[1]]), max_new_tokens=4",
    r"\.\.\., ": "",
    '"cuda"': '"cpu"',
    '"cudnn"': '"xla"',
}


def result_of(start, code):
    variables = {}
    with contextlib.redirect_stdout(sys.stderr):
        exec(start + code, variables)
    result = variables["result"]
    return np.asarray(result.detach().float() if hasattr(result, "detach") else result, float)


def main():
    (start, cases), snippets, faults = CASES[sys.argv[1]], json.load(sys.stdin), {}
    for name, (before, after) in cases.items():
        snippet = snippets[name]
        for pattern, text in FILLED_IN.items():
            snippet = re.sub(pattern, text, snippet)
        tolerance = 0.05 if name.startswith(("autocast", "tf32")) else 1e-5
        try:
            expected, found = result_of(start, before), result_of(start, after.replace("SNIPPET", snippet))
            np.testing.assert_allclose(found, expected, tolerance, tolerance, equal_nan=False)
        except Exception as error:
            faults[name] = repr(error)[:400]
    print(json.dumps(faults))


if __name__ == "__main__":
    main()
