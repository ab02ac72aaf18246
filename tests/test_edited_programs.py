"""Each fix is written into varied forms of one program, which must then give the same results."""

import gc
import os
import random
import runpy
import sys
import textwrap

import pytest

from tests.test_edits import NAME, program_of
from whyidle.analyze.diagnosis import fixes
from whyidle.trials import writing
from whyidle.trials.edits import CannotEdit

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

START = """import argparse, copy, gc, os, torch
from torch.utils.data import DataLoader
torch.manual_seed(0)
class Net(torch.nn.Linear):
    pass
class Test(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(range(3))
def log(*_):
    pass
rows = torch.randn(24, 4)
"""
# In each, `test` is a loader that was not measured, and that workers would make repeat its samples.
LOADERS = [
    "loader = DataLoader(rows, 8, num_workers=N)  #L\ntest = DataLoader(Test())",
    "loader = DataLoader(  #L\n    rows,\n    8,  # small\n    num_workers=N,\n)\ntest = DataLoader(Test())",
    "JOBS = N\nloader = DataLoader(rows, 8, num_workers=JOBS)  #L\n"
    "test = DataLoader(Test(), num_workers=JOBS)",
    "same = dict(batch_size=8, num_workers=N)\nloader = DataLoader(rows, **same)  #L\n"
    "test = DataLoader(Test(), **same)",
    "def make(data):\n    return DataLoader(data, 8, num_workers=N)  #L\n"
    "loader = make(rows)  #L1\ntest = make(Test())",
    "def make(data, jobs=N, **more):\n    return DataLoader(data, 8, num_workers=jobs, **more)  #L\n"
    "loader = make(rows)  #L1\ntest = make(Test())",
    "parser = argparse.ArgumentParser()\nparser.add_argument('--jobs', type=int, default=N)\n"
    "loader = DataLoader(rows, 8, num_workers=parser.parse_args().jobs)  #L\ntest = DataLoader(Test())",
    "loader = DataLoader(rows, 8, num_workers=int(os.getenv('JOBS', N)))  #L\ntest = DataLoader(Test())",
    "loader = DataLoader(rows, 8, False, None, None, N)  #L\ntest = DataLoader(Test())",
]
MODELS = [
    ("Net", "model = Net(4, 1)  #M"),
    ("Net", "def build():\n    return Net(4, 1).float()  #M\nmodel = build()  #M1"),
    ("Net", "model, other = Net(4, 1), 1  #M"),
    ("Sequential", "model = torch.nn.Sequential(torch.nn.Linear(4, 1))  #M"),
]
OPTIMIZERS = [
    "optimizer = torch.optim.SGD(model.parameters(), 0.1)  #O",
    "optimizer = torch.optim.Adam(model.parameters(), foreach=True)  #O",
    "optimizer = torch.optim.RMSprop(each for each in model.parameters())  #O",
]
SETTINGS = [
    "torch.autograd.set_detect_anomaly(True)  #A\nos.environ['CUDA_LAUNCH_BLOCKING'] = '1'",
    "DEBUG = True\ntorch.autograd.set_detect_anomaly(DEBUG)  #A\ntorch.backends.cudnn.benchmark = True",
    "torch.set_num_threads(1); os.environ.setdefault('CUDA_LAUNCH_BLOCKING', '1')",
]
STEPS = [
    "loss = model(batch.to(device)).square().mean()  #C\nloss.backward()\nlog(optimizer.step())  #S #!",
    "output = model(batch)  #C\n# the loss\nloss = output.abs().mean()\nloss.backward()\n"
    "optimizer.step()  #S\nlog(loss.item())  #!",
    "model(batch).sum().backward(); optimizer.step()  #C #S\nlast = log()  #!",
]
TIDYING = [
    "gc.collect(0)  #!\ntorch.cuda.empty_cache()  #!",
    "if epoch % 2: gc.collect(0); torch.cuda.empty_cache()  #!",
    "if epoch:\n    gc.collect(0)  #!\nelse:\n    torch.cuda.empty_cache()  #!",
]
END = """weights = [*best.parameters(), *model.parameters(), best(rows)]
RESULT.update(weights=weights, names=list(model.state_dict()), tests=sum(map(len, test)), loader=loader)
"""


def form_of(chance, workers):
    kind, model = chance.choice(MODELS)
    step = "\n".join(["optimizer.zero_grad()", chance.choice(STEPS), chance.choice(TIDYING)])
    parts = [
        chance.choice(SETTINGS),
        chance.choice(LOADERS)
        .replace("N)", f"{workers})")
        .replace("N,", f"{workers},")
        .replace("= N", f"= {workers}"),
        model,
        chance.choice(OPTIMIZERS),
        "device = 'cpu'\nfor epoch in range(2):\n    best = copy.deepcopy(model)",
        "    for batch in loader:  #U",
        textwrap.indent(step, " " * 8),
        END,
    ]
    body = "\n".join(parts)
    if chance.random() < 0.5:
        body = f"def main():\n{textwrap.indent(body, '    ')}main()  #S1\n"
    text = START + body
    text = text.replace("    ", "\t") if chance.random() < 0.3 else text
    return kind, text.replace("\n", "\r\n") if chance.random() < 0.3 else text


@pytest.fixture
def result_of(tmp_path, monkeypatch):
    """Runs an edit in this process, since torch is slow to import."""
    torch = pytest.importorskip("torch")
    compile, threads = torch.compile, torch.get_num_threads()
    monkeypatch.setattr(torch, "compile", lambda model, **_: compile(model, backend="eager"))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)

    def run(edit):
        for path, text in edit.files.items():
            (tmp_path / path).write_bytes(text)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", list(edit.command[1:]))
            patch.setattr(os, "environ", {**os.environ, **edit.variables})
            return runpy.run_path(str(tmp_path / NAME), {"RESULT": {}})["RESULT"]

    yield run
    torch.set_num_threads(threads)
    torch.autograd.set_detect_anomaly(False)
    torch.set_float32_matmul_precision("highest")
    gc.unfreeze()


# test_expert_edits.py has these, each of which needs a program of its own kind.
SPECIAL = [
    "step_graph",
    "replay_model",
    "static_cache",
    "larger_micro_batch",
    "use_cpu",
    "whole_batches",
    "stack_arrays",
    "pad_to_longest",
    "foreach_average",
    "sparse_embedding",
    "no_checkpointing",
    "no_gradients",
]


@pytest.mark.parametrize("id", [id for id in fixes.editable() if id not in SPECIAL])
def test_an_edit_leaves_the_results_as_they_are_or_is_refused(id, tmp_path, result_of):
    torch, written = pytest.importorskip("torch"), 0
    value = {"workers": "2", "threads": "2", "skip": "log"}.get(id, "")
    workers = int(id == "persistent_workers")
    for seed in range(16 if id in ("workers", "pin_memory") else 8):
        kind, text = form_of(random.Random(f"{id} {seed}"), workers)
        program = program_of(tmp_path, text, kind=kind, workers=workers)
        try:
            recipe = writing.recipe_for(program, id, value)
            edit = writing.write(
                program, [recipe._replace(code=recipe.code.replace('"cuda"', '"cpu"'))]
            ).edit()
        except CannotEdit:
            continue
        plain, edited, written = result_of(program.base), result_of(edit), written + 1
        tolerance = 0.1 if id == "autocast" else 1e-5
        torch.testing.assert_close(
            edited["weights"], plain["weights"], atol=tolerance, rtol=tolerance, msg=text
        )
        assert (edited["names"], edited["tests"]) == (plain["names"], 3), text
        if name := {"workers": "num_workers", "persistent_workers": id, "pin_memory": id}.get(id):
            assert getattr(edited["loader"], name) == int(value or 1), text
    assert written >= 3
