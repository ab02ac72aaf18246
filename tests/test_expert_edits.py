"""The edits that rewrite a step or spare it some work: their text, their refusals and their results.

test_edits.py explains the marks in the programs.
"""

import runpy
import sys
import textwrap

import pytest

from tests.test_edits import HELPER, NAME, edited
from whyidle.trials.edits import CannotEdit

pytestmark = pytest.mark.filterwarnings("ignore")

START = """import copy, random
import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
device, seen, total = "cpu", [], 0
class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()
table = TensorDataset(torch.randn(96, 4), torch.randn(96, 1))
model = Net(4, 1)  #M
optimizer = torch.optim.SGD(model.parameters(), 0.1)  #O
average = copy.deepcopy(model)
"""
STEP = """optimizer.zero_grad()
output = model(x.to(device))  #C
loss = (output - y.to(device)).square().mean()
{}
loss.backward()
optimizer.step()  #S
{}
"""


def program(step, head="for number, (x, y) in enumerate(loader):  #U", before=""):
    step = textwrap.indent(step.replace("\n\n", "\n"), "    ")
    return f"{START}loader = DataLoader(table, 8, shuffle=True)  #L\n{before}{head}\n{step}"


def step_with(within="", after="", **more):
    return program(STEP.format(within, after), **more)


def test_the_step_becomes_a_function_before_its_loop(tmp_path):
    text = step_with("total += loss.item()", "print(number, output)").replace("SGD", "Adam")
    edited(tmp_path, "step_graph", text)
    new = (tmp_path / NAME).read_text(encoding="utf-8")
    assert "from cuda_replay import graphed_step\n" in new and "0.1, fused=True, capturable=True)" in new
    assert new.endswith(
        """  #L


@graphed_step
def train_step(x, y):
    optimizer.zero_grad()
    output = model(x)  #C
    loss = (output - y).square().mean()
    loss.backward()
    optimizer.step()  #S
    return output, loss


for number, (x, y) in enumerate(loader):  #U
    output, loss = train_step(x.to(device), y.to(device))
    total += loss.item()
    print(number, output)
"""
    )


def in_forward(line):
    return step_with().replace("        return super", f"        {line}\n        return super")


def with_rows(*lines):
    """Its dataset is a class of its own, with these lines in `__getitem__`."""
    body = "\n        ".join(lines)
    rows = f"""class Rows:
    x, y = (each.numpy() for each in table.tensors)
    def __len__(self):
        return 96
    def __getitem__(self, at):
        {body}
loader = DataLoader(torch.utils.data.Subset(Rows(), range(80)),"""
    return step_with(after="seen.append(x)").replace("loader = DataLoader(table,", rows)


ANNEALER = """class Annealer:
    done = 0
    def step(self):
        self.done += 1
    def __call__(self):
        return min(self.done / 9000, 1)
    @property
    def beta(self):
        return min(self.done / 9000, 1)
annealer = Annealer()
def weight():
    return min(number / 9000, 1)
"""
METER = "class Meter:\n    def note(self, value):\n        self.mean = value\nmeter = Meter()\n"


@pytest.mark.parametrize(
    ("fix", "text", "why"),
    [
        ("step_graph", step_with(after="scheduler.step()"), "changes the learning rate"),
        (
            "step_graph",
            step_with(after="if number > 900: optimizer.param_groups[0]['lr'] = 0"),
            "learning rate",
        ),
        ("step_graph", step_with("if loss.isnan(): continue"), "may leave the step"),
        ("step_graph", step_with("if number > 900: loss = loss * 2"), "branches on `number`"),
        ("step_graph", step_with("loss = loss / (1 + number)"), "the counter `number`"),
        ("step_graph", step_with("loss = loss * random.random()"), "for chance"),
        ("step_graph", step_with("loss = loss / loss.item()"), "reads a result"),
        ("step_graph", step_with("loss = loss * c.beta", "c.beta = 2"), "changes `c.beta`"),
        ("step_graph", step_with("loss = loss * weight()", before=ANNEALER), "changes `number`"),
        (
            "step_graph",
            step_with("loss = loss * annealer()", "annealer.step()", before=ANNEALER),
            "self.done",
        ),
        (
            "step_graph",
            step_with("loss = loss * annealer.beta", "annealer.step()", before=ANNEALER),
            "self.done",
        ),
        (
            "step_graph",
            step_with("loss = loss * annealer.done\nannealer.step()", before=ANNEALER),
            "self.done",
        ),
        (
            "replay_model",
            in_forward("x = x * annealer.beta") + f"    annealer.step()\n{ANNEALER}",
            "self.done",
        ),
        ("step_graph", step_with(after="print(model.weight.grad)"), "gradients outside"),
        ("step_graph", step_with(before="scaler = torch.GradScaler()\n"), "GradScaler"),
        ("step_graph", step_with().replace("    optimizer.zero_grad()\n", ""), "does not zero"),
        ("step_graph", step_with().replace("SGD", "LBFGS"), "LBFGS"),
        (
            "step_graph",
            step_with(before="N = 1\n").replace("optimizer.step()", "if number % N == 0: optimizer.step()"),
            "does not understand",
        ),
        ("step_graph", in_forward("seen.append(x)"), "changes `seen`"),
        ("replay_model", in_forward("self.calls += 1"), "changes `self.calls`"),
        ("replay_model", in_forward("x = x * number"), "changes `number`"),
        ("step_graph", step_with("loss = loss * weights[0]", "weights.pop(0)"), "changes `weights`"),
        (
            "replay_model",
            in_forward("x = x * epoch") + "for epoch in range(9):\n    fit()\n",
            "changes `epoch`",
        ),
        ("replay_model", in_forward("x = x * c.tau") + "def on_epoch_end():\n    c.tau = 2\n", "`c.tau`"),
        ("replay_model", in_forward("x = x * np.random.rand()"), "for chance"),
        ("replay_model", in_forward("x = self.act(x)") + "    model.act = torch.relu\n", "`model.act`"),
        ("step_graph", step_with("loss = c.scale(loss)", "c.scale = torch.sqrt"), "changes `c.scale`"),
        ("replay_model", step_with(before="model.register_forward_hook(f)\n"), "hook"),
        ("replay_model", step_with("loss.backward(retain_graph=True)"), "only once"),
        ("replay_model", step_with(before="model = DataParallel(model)\n"), "several GPUs"),
        ("whole_batches", HELPER.format("", "", ""), "also serves calls that were not measured"),
        ("whole_batches", step_with(after="loader.dataset.tensors"), "looks into"),
        ("whole_batches", step_with().replace("shuffle=True", "collate_fn=f"), "of its own"),
        ("whole_batches", with_rows("return self.x[at] / self.x[at].sum(), self.y[at]"), "many rows"),
        ("whole_batches", with_rows("return self.change(self.x[at]), self.y[at]"), "many rows"),
        ("whole_batches", with_rows("if self.flips: pass", "return self.x[at], self.y[at]"), "many rows"),
        ("sparse_embedding", step_with().replace("SGD", "Adam"), "plain SGD"),
        ("no_gradients", step_with(), "may need gradients"),
        ("channels_last", step_with(before="import safetensors\n"), "safetensors"),
        ("pad_to_longest", "ids = tokenize(text, padding='max_length')\n", "makes a batch"),
        ("fused_optimizer", step_with(before="Embedding(9, 2, sparse=True)\n"), "sparse gradients"),
        ("fused_optimizer", step_with(before="Trainer(gradient_clip_val=1, precision=16)\n"), "cannot clip"),
        ("fused_optimizer", step_with(before="GradScaler()\noptimizer.load_state_dict(s)\n"), "is resumed"),
        ("larger_micro_batch", "for i in range(9):\n  if i % N == 0:\n    o.step()  #S\n", "counts batches"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_refusal_says_what_stands_in_the_way(tmp_path, fix, text, why):
    with pytest.raises(CannotEdit, match=why):
        edited(tmp_path, fix, text)


def test_workers_that_are_not_forked_need_a_guard(tmp_path):
    with pytest.raises(CannotEdit, match="__main__"):
        edited(tmp_path, "workers=2", "DataLoader(d)  #L\n", forks=False)
    assert edited(tmp_path, "workers=2", "if __name__ == '__main__': DataLoader(d)  #L\n", forks=False)


def test_the_helper_goes_into_a_package_and_replaces_no_file(tmp_path):
    (tmp_path / "nets").mkdir()
    files = {NAME: "fit()  #S\n", "nets/__init__.py": "", "nets/a.py": "import torch\nnet = Net()  #M\n"}
    assert edited(tmp_path, "replay_model", files) == [
        "from .cuda_replay import graph_model",
        "graph_model(net)",
    ]
    assert (tmp_path / "nets/cuda_replay.py").exists()
    with pytest.raises(CannotEdit, match="of its own"):
        edited(tmp_path, "replay_model", files | {"nets/cuda_replay.py": "mine = 1\n"})


@pytest.mark.parametrize(
    ("fix", "text", "audience", "changes"),
    [
        ("use_cpu", 'device = "cuda" if has else "cpu"\n', "torch", ['device = "cpu"']),
        ("use_cpu", "f(pick())\n", "torch", ["env CUDA_VISIBLE_DEVICES=-1 ..."]),
        ("use_cpu", "", "jax", ["env JAX_PLATFORMS=cpu ..."]),
        ("static_cache", "m.generate(x)\n", "generate", ['m.generate(x, cache_implementation="static")']),
        (
            "other_attention",
            "import torch\nf()  #S\n",
            "torch",
            ["torch.backends.cuda.enable_cudnn_sdp(False)"],
        ),
        ("no_checkpointing", "if a: m.gradient_checkpointing_enable()\n", "torch", ["if a: pass"]),
        (
            "no_checkpointing",
            "A(gradient_checkpointing=True)\n",
            "torch",
            ["A(gradient_checkpointing=False)"],
        ),
        (
            "pad_to_longest",
            "def pad(b):\n    return t(b, padding='max_length')\nDataLoader(d, collate_fn=pad)\n",
            "torch",
            ['    return t(b, padding="longest")'],
        ),
        (
            "larger_micro_batch",
            "TrainingArguments(gradient_accumulation_steps=2)\nt.train()  #L #U\n",
            "hf_trainer",
            ["TrainingArguments(gradient_accumulation_steps=1, per_device_train_batch_size=16)"],
        ),
        (
            "larger_micro_batch",
            "l = DataLoader(d, 8)  #L\nTrainer(accumulate_grad_batches=2).fit(m, l)  #U\n",
            "lightning",
            ["l = DataLoader(d, 16)", "Trainer(accumulate_grad_batches=1).fit(m, l)"],
        ),
    ],
)
def test_the_text_of_a_small_edit(tmp_path, fix, text, audience, changes):
    assert edited(tmp_path, fix, text, audience=audience) == changes


ACCUMULATED = """loss = (model(x) - y).square().mean() / ACCUMULATE  #C
loss.backward()
if (number + 1) % ACCUMULATE == 0:
    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()  #S
    optimizer.zero_grad()
"""
SLICED = "for number, (x, y) in enumerate(zip(*(each.split(BATCH) for each in table.tensors))):"
IN_FUNCTION = "def update(x, y):\n" + textwrap.indent(STEP.format("", "return loss"), "    ")
OF_DICT = STEP.format("", "").replace("x.to", "batch['x'].to").replace("y.to", "batch['y'].to")
PAIRS = "for kept, new in zip(average.parameters(), model.parameters()):\n    {}  #B"
AVERAGES = [
    PAIRS.format("kept.data.sub_((1 - 0.9) * (kept.data - new.data))"),
    PAIRS.format("kept.data.copy_(0.9 * kept + new.detach() * (1 - 0.9))"),
    PAIRS.format("kept.data = new.data * 0.1 + 0.9 * kept.data"),
    PAIRS.format("kept.data.mul_(0.9).add_(new.data, alpha=1 - 0.9)"),
    PAIRS.format("kept.data.lerp_(new.data, 0.1)"),
    "now = model.state_dict()\nfor name, value in average.state_dict().items():\n"
    "    if value.is_floating_point():\n        value *= 0.9\n        value += 0.1 * now[name]  #B",
    "count, buffers = torch.tensor(70), [torch.tensor(7), *average.state_dict().values()]\n"
    "for kept, new in zip(buffers, [count, *model.state_dict().values()]):\n"
    "    kept.copy_(0.9 * kept + 0.1 * new)  #B\nseen.append(buffers[0].float())",
]
EMBEDDING = "model = torch.nn.Embedding(9, 1)  #M"
CONVOLUTION = "model = torch.nn.Conv2d(4, 2, 1)  #M"
CHECKPOINTED = "torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)"
RUNNABLE = [
    ("step_graph", step_with("seen.append(loss.detach())", "total += loss.item()")),
    ("step_graph", program("loss = update(x, y)  #C1 #S1\nseen.append(loss.item())\n", before=IN_FUNCTION)),
    ("step_graph", step_with(after="meter.note(loss.item())", before=METER)),
    ("step_graph", program(OF_DICT, "for batch in [{'x': x, 'y': y} for x, y in loader]:")),
    ("step_graph", program(ACCUMULATED, before="ACCUMULATE = 1\n")),
    ("step_graph whole_batches replay_model", step_with(after="seen.append(output.detach())")),
    ("replay_model", program(ACCUMULATED, before="ACCUMULATE = 2\n")),
    ("larger_micro_batch", program(ACCUMULATED, before="ACCUMULATE = 2\n")),
    ("larger_micro_batch", program(ACCUMULATED, SLICED, "BATCH, ACCUMULATE = 4, 2\n").replace("#L", "")),
    ("whole_batches", step_with(after="seen.append(x)")),
    ("whole_batches", step_with().replace("import DataLoader, TensorDataset", "import *")),
    ("whole_batches", with_rows("return self.x[at], self.y[at]")),
    (
        "whole_batches",
        with_rows('"A row."', "x = torch.tensor(self.x[at, :]).float()", "return x, self.y[at]"),
    ),
    *(("foreach_average", step_with(after=each)) for each in AVERAGES),
    ("stack_arrays", step_with("y = torch.tensor(list(y.numpy()))  #B", "seen.append(y)")),
    (
        "sparse_embedding",
        step_with()
        .replace("model = Net(4, 1)  #M", EMBEDDING)
        .replace("x.to(device)", "(x[:, 0] > 0).long()"),
    ),
    (
        "channels_last",
        step_with()
        .replace("model = Net(4, 1)  #M", CONVOLUTION)
        .replace("x.to(device))", "x[..., None, None].expand(8, 4, 2, 2)).mean()"),
    ),
    (
        "no_checkpointing",
        step_with(before="import torch.utils.checkpoint\n").replace("model(x.to(device))", CHECKPOINTED),
    ),
    (
        "no_gradients",
        program("seen.append(model(x).detach())  #C\n")
        .replace("optimizer = torch.optim.SGD", "str.format('',")
        .replace("0.1)  #O", "0.1))"),
    ),
    (
        "use_cpu",
        step_with().replace(
            'device, seen, total = "cpu", [], 0', 'seen, total = [], 0\ndevice = "cuda" if 0 else "cpu"'
        ),
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("fix", "text"), RUNNABLE, ids=[fix for fix, _ in RUNNABLE])
def test_the_edited_program_gives_the_same_results(tmp_path, monkeypatch, request, fix, text):
    torch = pytest.importorskip("torch")
    from tests import pretend_graphs
    from whyidle.trials.helpers import cuda_replay

    def results():
        found = runpy.run_path(str(tmp_path / NAME))
        return [found[name].state_dict() for name in ("model", "average")], found["seen"], found["total"]

    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    (tmp_path / NAME).write_text(text, encoding="utf-8")
    plain = results()
    edited(tmp_path, fix, text)
    monkeypatch.setitem(sys.modules, "cuda_replay", cuda_replay)
    torch.testing.assert_close(results(), plain)
    if "step_graph" in fix or "replay_model" in fix:
        pretend_graphs.install(monkeypatch.setattr, cuda_replay)
        monkeypatch.setattr(torch.cuda, "CUDAGraph", pretend_graphs.Graph)
        monkeypatch.setattr(pretend_graphs.Graph, "replays", 0)
        torch.testing.assert_close(results(), plain)
        assert pretend_graphs.Graph.replays >= 8


FLAX = """import jax, optax
weights, optimizer = {"w": jax.numpy.ones(3)}, optax.adam(0.1)
state, gradient = optimizer.init(weights), jax.jit(jax.grad(lambda each: (each["w"] ** 2).sum()))
for epoch in range(2):
    for step in range(3):
        slopes = gradient(weights)
        updates, state = optimizer.update(slopes, state)
        weights = optax.apply_updates(weights, updates)
"""


@pytest.mark.slow
def test_an_update_of_optax_is_compiled_once(tmp_path):
    pytest.importorskip("optax")
    (tmp_path / NAME).write_text(FLAX, encoding="utf-8")
    plain = runpy.run_path(str(tmp_path / NAME))["weights"]["w"].tolist()
    lines = edited(tmp_path, "compile", FLAX, audience="jax")
    assert "@jax.jit" in lines and "        state, weights = update(slopes, state, weights)" in lines
    assert runpy.run_path(str(tmp_path / NAME))["weights"]["w"].tolist() == pytest.approx(plain, rel=1e-5)
