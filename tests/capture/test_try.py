"""`whyidle try` on real programs. Whether a fix is faster depends on the machine, so few tests ask that."""

import contextlib
import difflib
import json
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests import parts
from tests.capture.machines import machine, on  # noqa: F401
from tests.capture.runs import HARM, PROGRAMS, environment, script, torchrun, wait_for
from tests.capture.test_ssh import server  # noqa: F401
from whyidle.capture.sandbox.opening import opened
from whyidle.capture.trials.plan import Plan
from whyidle.trials import likeness, objections, writing
from whyidle.trials.edits import Edit
from whyidle.trials.runner import Runner
from whyidle.trials.writing.draft import Program

pytestmark = pytest.mark.slow

# ruff: noqa: F811

TRIALS, SAFETY = PROGRAMS / "trials", PROGRAMS / "safety"
SHORT = Plan(steps=12, warm_up=3, limit=600)
TRAINS = "import os, gc, time, torch\nfrom loop import model, optimizer, train\n"
current = []  # the runner of the test that is running
FOR_EVER = "while True:\n    train(torch.randn(4, 32), 0)\n"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PYTHONPATH", f"{TRIALS}:{HARM}")


@pytest.fixture(autouse=True)
def runner(in_own_folder):
    with opened() as found:
        current[:] = [Runner(found, 0.3)]
        yield current[0]


def plain_of(command, python=sys.executable):
    return Edit(tuple(map(str, [python, *(command if isinstance(command, list) else [command])])))


def timed(command, python=sys.executable, **plan):
    return current[0].time(plain_of(command, python), SHORT._replace(**plan))


class Recorded:
    """A program that has been recorded, so that fixes can be written for it."""

    def __init__(self, command, python=sys.executable, **plan):
        self.runner, base = current[0], plain_of(command, python)
        diagnosis = self.runner.diagnose(base, Plan())
        self.plan = SHORT._replace(source=diagnosis.source, **plan)
        self.program = Program(diagnosis.report, base, self.runner.open)
        self.plain = self.runner.time(base, self.plan)
        assert self.plain.error is None

    def run_with(self, *fixes):
        recipes = [writing.recipe_for(self.program, *each.split("=")) for each in fixes]
        self.edit = writing.write(self.program, recipes).edit()
        self.diff = self.edit.diff(self.runner.read, self.runner.folder).decode()
        self.rounding = max(each.rounding for each in recipes)
        statements = self.edit.statements(self.runner.read)
        run = self.runner.time(self.edit, self.plan._replace(statements=statements))
        assert run.error or {str(at) for at in range(len(statements))} <= set(run.seen)
        return run

    def results_with(self, *fixes):
        self.fixed = self.run_with(*fixes)
        assert self.fixed.error is None
        return likeness.compare(self.plain, self.fixed, rounding=self.rounding).results


def tried(*words, code=0, **options):
    done = parts.whyidle("try", "--json", "--seconds", 0.2, *words, timeout=1500, **options)
    assert done.returncode == code or (code is None and done.returncode in (0, 1)), done.stderr
    assert "started several times" in done.stderr
    return json.loads(done.stdout)


@pytest.mark.thorough
def test_a_findings_fix_is_tried_and_its_patch_applies(tmp_path):
    # The fault is a hundred times the rest, which no noise hides.
    text = TRAINS + "junk = [[] for _ in range(1_000_000)]\n" + FOR_EVER + "    gc.collect()\n"
    program = script(tmp_path, text)
    outputs = ["--patch", "fix.diff", "-o", "page.html", "--markdown", "answer.md"]
    answer = tried(*outputs, "--", sys.executable, program.name, "--token", "hunter2")
    assert "### Kept: " in (tmp_path / "answer.md").read_text() and "hunter2" not in answer["command"]
    first = answer["trials"][0]
    assert (first["fix"], first["kept"], first["results"]) == ("no_gc_collect", True, "identical")
    assert first["where"] == ["program.py:6"] and first["gain_low"] <= first["gain"] <= first["gain_high"]
    assert program.read_text() == text
    subprocess.run(["git", "apply", "fix.diff"], check=True)
    assert "collect" not in program.read_text()
    assert sorted(file.name for file in tmp_path.iterdir()) == [
        "answer.md",
        "fix.diff",
        "page.html",
        "program.py",
    ]


def test_fixes_that_leave_the_losses_identical(tmp_path):
    # Only a call that a sample saw is taken out, so each of these lasts longer than the gap between samples.
    text = """
class Log:
    def send(self, value):
        time.sleep(0.05)
os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
torch.autograd.set_detect_anomaly(True)
torch.cuda.empty_cache = lambda: time.sleep(0.05)
gc.collect()
log = Log()
for step in range(1000):
    log.send(train(torch.randn(4, 32), 0))
    torch.cuda.empty_cache()
    gc.collect()
"""
    recorded = Recorded(script(tmp_path, TRAINS + text))
    names = ["no_launch_blocking", "no_anomaly_detection", "no_empty_cache", "no_gc_collect", "skip=Log.send"]
    assert recorded.results_with(*names, "freeze_gc") == "identical"
    (edited,) = recorded.edit.files.values()
    assert edited.endswith(b"gc.freeze()\nfor step in range(1000):\n    train(torch.randn(4, 32), 0)\n")
    assert b"anomaly(False)" in edited and b"gc.collect()" in edited and b"CUDA" not in edited


@pytest.mark.parametrize("fixes", [["fused_optimizer", "threads=2", "compile"], ["autocast"]])
@pytest.mark.thorough
def test_fixes_that_round_differently_in_a_program_with_no_seed(tmp_path, fixes):
    text = """import torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Linear(8, 1))
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
while True:
    loss = torch.nn.MSELoss()(model(torch.randn(16, 8)), torch.ones(16, 1))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    assert list(model.state_dict())[0] == "0.weight"
"""
    recorded = Recorded(script(tmp_path, text))
    assert recorded.results_with(*fixes) == "close"
    assert recorded.fixed.is_half if fixes == ["autocast"] else "torch.compile(model)" in recorded.diff


@pytest.mark.thorough
def test_the_outputs_of_a_model_that_is_not_trained_are_compared_sample_by_sample(tmp_path):
    text = (
        TRAINS + "rows = torch.randn(4000, 32)\nfor batch in rows.split({}):\n    model(batch{}).softmax(1)\n"
    )
    plain, larger, wrong = (
        timed(script(tmp_path, text.format(*form)), source="module")
        for form in ((4, ""), (16, ""), (16, ".flip(0)"))
    )
    assert plain.outputs and not plain.losses and (plain.samples, larger.samples) == (4, 16)
    assert likeness.compare(plain, larger).results in ("identical", "close")
    assert likeness.compare(plain, wrong).results == "different"


TRAINING = """import copy, torch
torch.manual_seed(0)
model = torch.nn.Linear(8, 1)
average, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), 0.01)
PARTS = 2
for rows in torch.randn(99, 8, 8):
    for part in rows.chunk(PARTS):
        ((model(part) - 1).square().mean() / PARTS).backward()
    optimizer.step()
    optimizer.zero_grad()
    average.weight.data.lerp_(model.weight.data, 0.1)
"""


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("data, 0.1)", "data, 0.2)", "the weights differ"),
        (
            "PARTS = 2",
            "PARTS = 2\nmodel.register_forward_hook(lambda *all: torch.dropout(all[2], 0.01, True))",
            "now draws",
        ),
        ("PARTS = 2", "PARTS = 1", "which is rounding"),
        ("model(part) - 1", "model(part[None]) - 1", "the loss is unchanged"),
        ("chunk(PARTS)", "chunk(PARTS)[:1]", "each update is from 4 samples in place of 8"),
        ("8, 8):", "8, 8)[:9]:", "the program ends after 9 steps"),
    ],
)
@pytest.mark.thorough(after=1)
def test_losses_alone_do_not_decide(tmp_path, old, new, reason):
    plain, edited = (timed(script(tmp_path, text)) for text in (TRAINING, TRAINING.replace(old, new)))
    assert reason in likeness.compare(plain, edited).reason


@pytest.mark.thorough
def test_workers_draw_other_random_numbers_which_is_harmless():
    recorded = Recorded(TRIALS / "no_workers.py", steps=40)
    fixed = recorded.run_with("workers=2")
    assert not likeness.compare(recorded.plain, fixed).is_final
    redraws = [timed(TRIALS / "no_workers.py", steps=40, other_draws=number) for number in (1, 2)]
    assert likeness.compare(recorded.plain, fixed, [], redraws).results == "close"


DATASET = """import collections, functools, helpers, itertools, json, numpy, pandas, random
seen, noise, turns, cache = [], random.Random(0), itertools.cycle("ab"), collections.UserDict()
def remember(index, known={{}}):
    known[index] = 1
@functools.lru_cache(None)
def decode(index):
    return index
class Crop:
    __slots__ = ('calls',)
    generator, sizes = torch.Generator(), []
class Rows(torch.utils.data.Dataset):
    file, crop, order = None, Crop(), numpy.arange(999)
    slots, words, table = [None] * 999, json.JSONEncoder(), pandas.DataFrame({{0: order}})
    def __len__(self):
        return 999
    def __getitem__(self, index):
        {}
        return torch.ones(32)
for batch in torch.utils.data.DataLoader(Rows()):
    train(batch, 0)
"""


@pytest.mark.parametrize(
    ("line", "changed"),
    [
        ("torch.rand(1, generator=self.crop.generator)", "crop.generator"),
        ("self.file = self.file or open(__file__); random.random(); torch.rand(1)", ""),
        ("seen.append(index)", "__getitem__.seen"),
        ("noise.random()", "__getitem__.noise"),
        ("self.slots[900 - index] = torch.ones(1)", "slots"),
        ("self.words.encode(str(index)); self.table.loc[index]", ""),
        ("decode(index)", "__getitem__.decode"),
        ("numpy.random.shuffle(self.order)", "order"),
        ("[noise.random() for _ in 'ab']", "__getitem__.noise"),
        ("helpers.jitter()", "__getitem__.helpers.jitter.noise"),
        ("helpers.calls += 1", "__getitem__.helpers.calls"),
        ("Crop.sizes.append(1)", "crop.sizes"),
        ("remember(index)", "__getitem__.remember.defaults[0]"),
        ("model.training", "__getitem__.model._modules['0']._parameters['weight']"),
        ("self.crop.calls = index", "crop.calls"),
        ("next(turns)", "__getitem__.turns"),
        ("cache[index] = 1", "__getitem__.cache"),
    ],
)
@pytest.mark.thorough(after=2)
def test_a_dataset_that_changes_as_it_is_read_is_seen(tmp_path, line, changed):
    helpers = "import random\nnoise, calls = random.Random(0), 0\ndef jitter():\n    noise.random()\n"
    script(tmp_path, helpers, "helpers.py")
    (loader,) = timed(script(tmp_path, TRAINS + DATASET.format(line))).origins.used_loaders()
    assert (loader.changes_as_read, loader.batches) == (changed, 999)


@pytest.mark.parametrize("shards", [False, True])
@pytest.mark.thorough(after=1)
def test_workers_only_for_an_iterable_dataset_that_shards(tmp_path, shards):
    text = f"""
class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        stride = worker.num_workers if worker and {shards} else 1
        for number in range(worker.id if worker else 0, 999, stride):
            yield torch.full((32,), number / 999)
for batch in torch.utils.data.DataLoader(Stream(), num_workers=WORKERS):
    train(batch, 0)
"""
    recorded = Recorded(script(tmp_path, TRAINS + text.replace("WORKERS", "0")))
    found = objections.to_edit(recorded.plain, recorded.run_with("workers=2"), recorded.program)
    assert ["every sample" in each for each in found] == [True] * (not shards)


@pytest.mark.parametrize(
    ("early", "reading", "late", "reason"),
    [
        ("", "", "rows.scale = 2", "program.py:19 changes `rows.scale`, which the workers' copies"),
        ("self.file = open(__file__)", "self.file.read(1)", "", "`file` is opened before the workers start"),
        (
            "self.file = None",
            "self.file = self.file or open(__file__); self.file.read(1)",
            "",
            "the loss is unchanged",
        ),
    ],
)
@pytest.mark.thorough(after=1)
def test_workers_through_a_shell_script_for_a_dataset_that_may_not_bear_them(
    tmp_path, early, reading, late, reason
):
    text = f"""import argparse
class Rows(torch.utils.data.Dataset):
    def __init__(self):
        self.scale = 1; {early}
    def __len__(self):
        return 10**6
    def __getitem__(self, index):
        time.sleep(0.002); {reading}
        return torch.ones(32) * self.scale
parser, rows = argparse.ArgumentParser(), Rows()
parser.add_argument("--jobs", type=int)
batches = iter(torch.utils.data.DataLoader(rows, num_workers=parser.parse_args().jobs))
for step in range(10**6):
    train(next(batches), 0)
    if step == 10**5:
        print("late")
        {late}
"""
    script(tmp_path, TRAINS + text.replace("open(__file__)", "open(__file__, 'rb', buffering=0)"))
    script(tmp_path, f"#!/bin/sh\n{sys.executable} program.py --jobs 0\n", "run.sh").chmod(0o755)
    (trial,) = tried("--fix", "workers=2", "--", "./run.sh")["trials"]
    assert reason in trial["reason"] and trial["where"] == ["run.sh:2"]


@pytest.mark.thorough
def test_an_edit_that_mixes_up_labels_which_take_long_to_learn(tmp_path):
    text = """import torch
model, rows, labels = torch.nn.Linear(8, 4), torch.randn(999, 8), torch.randint(4, (999,))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
while True:
    picked = torch.randint(999, (32,))
    torch.nn.functional.cross_entropy(model(rows[{}]), labels[picked]).backward()
    optimizer.step()
    optimizer.zero_grad()
"""
    plain, *redraws = (
        timed(script(tmp_path, text.format("picked")), steps=40, other_draws=at) for at in range(3)
    )
    mixed, right = (
        timed(script(tmp_path, text.format(rows)), steps=40)
        for rows in ("torch.randint(999, (32,))", "picked + torch.randint(1, (32,))")
    )
    assert "mixed up" in likeness.compare(plain, mixed, [], redraws).reason
    assert likeness.compare(plain, right, [], redraws).results == "close"


@pytest.mark.thorough
def test_augmenting_once_for_all_epochs_is_objected_to(tmp_path):
    text = """class Rows(list):
    def __getitem__(self, index):
        return super().__getitem__(index) + {}
for batch in torch.utils.data.DataLoader(Rows(torch.randn(999, 32)), num_workers={}):
    train(batch + {}, 0)
"""
    noise = "torch.randn(32)"
    recorded = Recorded(script(tmp_path, TRAINS + text.format(noise, 1, 0)))
    for form, is_frozen in (
        ((0, 0, 0), True),
        ((0, 2, 0), True),
        ((0, 0, noise), False),
        ((noise, 2, 0), False),
    ):
        edited = timed(script(tmp_path, TRAINS + text.format(*form)))
        found = objections.to_edit(recorded.plain, edited, recorded.program)
        assert ["same augmented samples" in each for each in found] == [True] * is_frozen


def test_inference_on_larger_batches_is_timed_for_fewer_steps(tmp_path):
    loop = "for batch in torch.randn(2000, 32).split(1):\n    time.sleep(0.001)\n    model(batch)\n"
    (tmp_path / "mine.diff").write_text(diff_of(script(tmp_path, TRAINS + loop), "split(1)", "split(100)"))
    (trial,) = tried("--edit", "mine.diff", "--", sys.executable, "program.py")["trials"]
    assert trial["kept"] and trial["per_sample"]


@pytest.mark.thorough
def test_other_random_numbers_from_the_first_loader_on_leave_drawn_data_as_it_is(tmp_path):
    text = (
        "for batch in torch.utils.data.DataLoader(torch.randn(15, 32), shuffle=True):\n    train(batch, 0)\n"
    )
    program = script(tmp_path, TRAINS + text)
    plain, other = timed(program), timed(program, other_draws=1, draws_from="loader")
    first, second = ([numbers for _, numbers in run.fed] for run in (plain, other))
    assert plain.loads_first and first != second and sorted(first) == sorted(second)


@pytest.mark.thorough
def test_a_slow_schedule_that_is_no_longer_stepped_is_objected_to(tmp_path):
    text = TRAINS + "slowly = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10**6)\n" + FOR_EVER
    recorded = Recorded(script(tmp_path, text + "    slowly.step()\n"))
    same, edited = timed(tmp_path / "program.py"), timed(script(tmp_path, text))
    assert likeness.compare(recorded.plain, edited).results in ("identical", "close")
    assert not any(objections.to_edit(recorded.plain, same, recorded.program))
    (found,) = objections.to_edit(recorded.plain, edited, recorded.program)
    assert found.endswith("`CosineAnnealingLR.last_epoch` is 0, in place of 14")


SETTINGS = """import sqlite3
optimizer.param_groups[0]["weight_decay"] = 1e-6
class Rows(list):
    def __getitem__(self, index):
        return super().__getitem__(index)
for step, batch in enumerate(torch.utils.data.DataLoader(Rows(torch.randn(999, 32)), shuffle=True)):
    optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 10**7)
    train(batch, 0)
    for _ in torch.utils.data.DataLoader(torch.ones(2), shuffle=1):
        pass
"""


@pytest.mark.thorough
def test_settings_that_act_too_slowly_for_the_loss_to_show(tmp_path):
    recorded = Recorded(script(tmp_path, TRAINS + SETTINGS))
    for old, new, reason in (
        ("1e-6", "0", "the optimizer's `weight_decay` is 0 after 15 steps, in place of 1e-06"),
        ("10**7", "10**6", "the optimizer's `lr` is 0.00999986 after 15 steps, in place of 0.009999986"),
        ("shuffle=True", "shuffle=False", "the DataLoader no longer shuffles"),
        ("shuffle=1", "shuffle=0", None),
        ("import sqlite3", "gc.disable()", "the garbage collector is off and nothing calls it"),
    ):
        edited = timed(script(tmp_path, TRAINS + SETTINGS.replace(old, new)))
        found = list(objections.to_edit(recorded.plain, edited, recorded.program))
        assert [each.startswith(reason) for each in found] == [True] * bool(reason), found


@pytest.mark.thorough
def test_workers_get_no_connection_that_was_opened_before_them(tmp_path):
    text = """import sqlite3
class Rows(list):
    db = {}
    def __getitem__(self, index):
        self.db = self.db or sqlite3.connect(":memory:")
        return super().__getitem__(index)
for batch in torch.utils.data.DataLoader(Rows(torch.randn(999, 32))):
    train(batch, 0)
"""
    for start, name in (("sqlite3.connect(':memory:')", "db"), ("None", "")):
        (loader,) = timed(script(tmp_path, TRAINS + text.format(start))).origins.used_loaders()
        assert (loader.shared_connection, loader.changes_as_read) == (name, "")


@pytest.mark.thorough
def test_a_program_that_collects_its_garbage_by_hand_keeps_that_call(tmp_path):
    recorded = Recorded(script(tmp_path, TRAINS + "gc.disable()\n" + FOR_EVER + "    gc.collect()\n"))
    (fix,) = recorded.program.report.findings[0].fixes
    assert (fix.id, fix.can_be_tried) == ("freeze_gc", True) and "keep that call" in fix.action
    for id, leaks in (("no_gc_collect", True), ("freeze_gc", False)):
        run = recorded.run_with(id)
        assert (
            any(objections.to_edit(recorded.plain, run, recorded.program.with_edit(recorded.edit))) == leaks
        )


AUGMENTS = """import functools, numpy
class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 999
    def read(self, index):
        return torch.ones(32) * index / 999
    def __getitem__(self, index):
        return self.read(index) + numpy.random.rand()
def seed(worker):
    numpy.random.seed(torch.initial_seed() % 2**32)
for batch in torch.utils.data.DataLoader(Rows(), worker_init_fn=seed, num_workers=0):
    train(batch, 0)
"""
CACHED = "@functools.cache\n    def "


@pytest.mark.thorough
def test_later_epochs_must_get_new_random_numbers(tmp_path):
    recorded = Recorded(script(tmp_path, TRAINS + AUGMENTS))
    with_workers = AUGMENTS.replace("workers=0", "workers=2")
    with_one_seed = with_workers.replace("torch.initial_seed() % 2**32", "42 + worker")
    for text, reason in (
        (AUGMENTS.replace("def __getitem__", CACHED + "__getitem__"), "as it was first augmented"),
        (AUGMENTS.replace("def read", CACHED + "read"), None),
        (with_workers, None),
        (with_one_seed, "the same seeds in every epoch"),
        (with_one_seed.replace("numpy.random.seed", "torch.manual_seed"), None),
        (with_one_seed.replace("workers=2", "workers=2, persistent_workers=True"), None),
    ):
        found = list(
            objections.to_edit(recorded.plain, timed(script(tmp_path, TRAINS + text)), recorded.program)
        )
        assert [reason in each for each in found] == [True] * bool(reason), found


IN_AN_OBJECT = """import copy, types, torch
model = torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(9)])
optimizer = torch.optim.SGD(model.parameters(), 0.01)
shadow = copy.deepcopy(model.state_dict())
trainer = types.SimpleNamespace(average=types.SimpleNamespace(shadow=shadow))
del shadow
for rows in torch.randn(99, 8, 8):
    model(rows).square().mean().backward()
    optimizer.step()
    for name, weights in model.state_dict().items():
        trainer.average.shadow[name].lerp_(weights, 0.1)
"""


@pytest.mark.thorough
def test_an_average_within_an_object_and_a_frozen_layer_are_seen(tmp_path):
    plain, averaged, frozen = (
        timed(script(tmp_path, IN_AN_OBJECT.replace(old, new)))
        for old, new in (
            ("", ""),
            ("weights, 0.1", "weights, 0.9"),
            ("del shadow", "model[0].requires_grad_(False)"),
        )
    )
    assert "the weights differ" in likeness.compare(plain, averaged).reason
    assert not any(objections.to_edit(plain, averaged, program=None))
    assert "now stay as they are" in next(objections.to_edit(plain, frozen, program=None))


VALIDATES = """rows = torch.randn(64, 32)
for step in range(999):
    train(torch.randn(4, 32), 0)
    if step % 5 == 2:
        with torch.no_grad():
            scores = [model(batch) for batch in rows.split(1)]
"""


@pytest.mark.thorough
def test_an_edit_of_the_validation_is_checked_sample_by_sample(tmp_path):
    plain = timed(script(tmp_path, TRAINS + VALIDATES))
    for old, new, results, is_unchecked in (
        ("split(1)", "split(32)", "identical", False),
        ("rows.split(1)", "rows.flip(0)[:20].split(8)", "identical", False),
        ("rows.split(1)", "(rows * 255).split(32)", "different", False),
        ("% 5 == 2", "% 9 == 8", "identical", True),
    ):
        edited = timed(script(tmp_path, TRAINS + VALIDATES.replace(old, new)))
        found = likeness.with_validation(likeness.compare(plain, edited), plain, edited, [plain])
        assert (found.results, found.validation_is_unchecked) == (results, is_unchecked)


def test_what_comes_before_the_first_step_is_a_one_time_cost(tmp_path):
    assert timed(script(tmp_path, TRAINS + "time.sleep(5)\n" + FOR_EVER)).one_time_ns > 5e9


def test_code_that_an_edit_takes_out_and_that_never_ran_is_named(tmp_path):
    loop = "for step in range(10**9):\n    train(torch.randn(4, 32), 0)\n"
    gone = "    time.sleep(0.01)\n    if step == 10**8:\n        optimizer.param_groups[0]['lr'] /= 10\n"
    (tmp_path / "mine.diff").write_text(diff_of(script(tmp_path, TRAINS + loop + gone), gone, ""))
    (trial,) = tried("--edit", "mine.diff", "--", sys.executable, "program.py", code=None)["trials"]
    assert trial["caution"].startswith("The edited code in program.py:7 (taken out) was not seen to run")


def test_the_fixes_that_need_a_gpu_on_pretend_ones(tmp_path):
    text = """import pretend_gpus, loop
class Model(torch.nn.Sequential):
    def forward(self, batch):
        return super().forward(batch)
pretend_gpus.work(1)
torch.backends.cudnn.benchmark = True
torch.utils.data._utils.pin_memory.pin_memory = lambda batch, *_: batch
compiled = []
torch.compile = lambda call, mode: compiled.append(mode) or call
torch.accelerator.is_available = lambda: False
loop.model = Model(model)
loader = torch.utils.data.DataLoader(torch.randn(999, 32))
for batch in loader:
    pretend_gpus.work(1, 0.05)
    train(batch, 0)
    if compiled:
        assert torch.get_float32_matmul_precision() == "high" and not torch.backends.cudnn.benchmark
        assert loader.pin_memory and compiled == ["reduce-overhead"] and pretend_gpus.contexts == {1}
"""
    recorded = Recorded(script(tmp_path, TRAINS + text))
    assert recorded.results_with("tf32", "no_cudnn_benchmark", "pin_memory", "cuda_graphs") == "identical"
    assert '+loop.model.compile(mode="reduce-overhead")' in recorded.diff and recorded.fixed.has_tf32
    # The queued work counts, though the program never waits for it.
    assert recorded.fixed.step_ns >= 45_000_000


@pytest.mark.thorough
def test_a_trial_that_crashes_or_hangs_says_so(tmp_path):
    assert "hung" in timed(script(tmp_path, "import time; time.sleep(900)"), limit=1).error
    assert "out of memory" in timed(script(tmp_path, "import os; os.kill(os.getpid(), 9)")).error
    assert "ended before" in timed(script(tmp_path, "")).error


# For each program: its flags, a fix that must be tried, and its results or words of its reason.
CASES = {
    "safety/skipped_call_trains": (["--fix", "skip=log_metrics"], "skip", "identical"),
    "safety/copied_model": (["--fix", "compile"], "compile", "close|identical"),
    "safety/own_generator": ([], "workers", "`random` changes as it is read"),
    "safety/new_negatives": (
        ["--fix", "persistent_workers"],
        "persistent_workers",
        "`negatives` changes between",
    ),
    "safety/unsharded_stream": (["--fix", "workers=2"], "workers", "each would give every sample"),
    "safety/shared_helper": ([], "workers", "identical"),
    "safety/lazy_cache": (["--fix", "workers"], "workers", "`cache` changes as it is read"),
    "safety/flag_for_workers": ([], "workers", "identical"),
    "safety/rare_collection": (["--seconds", 1.5], "no_gc_collect", "identical"),
    "trials/no_workers": ([], "workers", "close"),
    "trials/two_faults": ([], "no_gc_collect", "identical"),
    "trials/curriculum": (["--fix", "persistent_workers"], "persistent_workers", "`scale` changes between"),
    "trials/second_derivative": (["--fix", "compile"], "compile", "double backward"),
    "trials/healthy": (
        ["--fix", "workers", "--fix", "fused_optimizer"],
        "fused_optimizer",
        "close|identical|only together",
    ),
    "trials/slow_logger": (["--fix", "skip=send_metrics"], "skip", "identical"),
}


def bring(name, folder):
    for file in (f"{name}.py", Path(name).with_name("loop.py")):
        shutil.copy(PROGRAMS / file, folder)
    return [sys.executable, f"{Path(name).name}.py"]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.thorough
def test_what_is_kept_leaves_a_programs_output_as_it_is(tmp_path, name):
    command, (flags, fix, expected) = bring(name, tmp_path), CASES[name]
    answer = tried("--seconds", 0.5, "--patch", "kept.diff", *flags, "--", *command)
    (trial,) = (each for each in answer["trials"] if each["fix"] == fix)
    assert any(each in f"{trial['results']} {trial['reason']}" for each in expected.split("|")), trial
    assert trial["kept"] == (trial["outcome"] == "faster" and trial["results"] in ("identical", "close"))
    if "flag" in name:
        assert " flag_for_workers.py --workers " in trial["command"] and not trial["diff"]
    if "safety" in name and (tmp_path / "kept.diff").exists():
        plain = subprocess.check_output([*command, "check"])
        subprocess.run(["git", "apply", "kept.diff"], check=True)
        assert subprocess.check_output([*command, "check"]) == plain


ROW_BY_ROW = "torch.stack([read_row(index) for index in picked])"


def diff_of(file, old, new, name=None):
    text, name = file.read_text(), name or file.name
    sides = text.splitlines(True), text.replace(old, new).splitlines(True)
    return "".join(difflib.unified_diff(*sides, f"a/{name}", f"b/{name}"))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (ROW_BY_ROW, "rows[picked.sort().values]", "the loss differs from step 1 on"),
        (ROW_BY_ROW, "rows[picked]", "the loss is unchanged"),
        ("(4096, (32,))", "(4096, (32,))[:8]", "each update is from 8 samples in place of 32"),
        ("randint(4096, (32,))", "randperm(4096)[:32]", "it draws other random numbers"),
        (
            "randint(4096, (32,))\n    batch = " + ROW_BY_ROW,
            "randperm(4096)[:32]\n    batch = rows[picked.sort().values]",
            "differ",
        ),
        ('print(f"', 'print(f"weights: ', "the edited code in edited.py:21 never ran"),
    ],
)
@pytest.mark.thorough(after=1)
def test_an_edit_of_the_users(tmp_path, old, new, reason):
    command = bring("safety/edited", tmp_path)
    (tmp_path / "mine.diff").write_text(diff_of(tmp_path / "edited.py", old, new))
    done = parts.whyidle("try", "--json", "--seconds", 0.3, "--edit", "mine.diff", "--", *command)
    (trial,) = json.loads(done.stdout)["trials"]
    assert trial["fix"] == "edit" and reason in trial["reason"] and done.returncode == (not trial["kept"])
    assert (trial["results"] in ("identical", "close")) == ("unchanged" in reason or "draws" in reason)


def git(*words):
    subprocess.run(
        ["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], check=True, capture_output=True
    )


@pytest.mark.thorough
def test_the_changes_since_a_revision_and_another_command(tmp_path):
    (project := tmp_path / "project").mkdir()
    command = bring("safety/edited", project)
    git("init"), git("add", "."), git("commit", "-m", "slow")
    assert (
        "no file that git tracks has changed"
        in parts.whyidle("try", "--since", "HEAD", *command, cwd=project).stderr
    )
    script(project, "def pick(rows, picked):\n    return rows[picked]\n", "picking.py")
    text = (project / "edited.py").read_text().replace(ROW_BY_ROW, "__import__('picking').pick(rows, picked)")
    script(project, text, "edited.py")
    git("add", ".")
    index = (tmp_path / ".git/index").stat().st_mtime_ns
    (trial,) = tried("--since", "HEAD", "--", *command, cwd=project, code=None)["trials"]
    assert trial["results"] == "identical" and trial["where"] == ["edited.py:19", "picking.py:1"]
    assert (tmp_path / ".git/index").stat().st_mtime_ns == index

    script(
        project, text.replace("(4096, 8)", "(4096, 8) * int(__import__('os').environ['TIMES'])"), "other.py"
    )
    answer = tried("--instead", f"TIMES=2 {sys.executable} other.py", "--", *command, cwd=project, code=1)
    assert answer["trials"][0]["reason"] == "the model is fed other data from step 1 on"


@on("overlays-user", "landlock-user", "neither-user")
@pytest.mark.thorough(after=2)
def test_an_edit_runs_in_an_editable_install_and_changes_no_file(machine):
    """As there, the package is found by its full path, which leads past a private copy."""
    machine.write("../library/pace.py", text="SECONDS = 9999\n")
    machine.write("gone.txt")
    command = machine.program(f"""
        sys.path.append("{machine.home}/library")
        import pace
        assert (pace.SECONDS, Path("new/a.txt").read_text(), os.path.exists("gone.txt")) == (1, "new", False)
    """)
    files = {
        f"{machine.home}/library/pace.py": "SECONDS = 1\n",
        f"{machine.project}/new/a.txt": "new",
        f"{machine.project}/gone.txt": None,
    }
    machine.environment["EDITED_FILES"] = json.dumps(files)
    (result,) = machine.timed(command, runs=1)
    assert result["error"] is None and result["seen"] == ["0"]


def test_a_report_has_the_line_to_edit_and_with_the_files_at_hand_its_diff(tmp_path):
    command = bring("safety/shared_helper", tmp_path)
    assert parts.whyidle("run", "-o", "capture", "--stop", "--watch", 1, "--", *command).returncode == 0
    assert "num_workers=num_workers" in (tmp_path / "capture/report.html").read_text()

    def first_fix():
        return json.loads(parts.whyidle("report", "capture", "--json").stdout)["findings"][0]["fixes"][0]

    assert "+for batch in make_loader(Training(), num_workers=8):" in first_fix()["diff"]
    parts.whyidle("run", "-o", "private", "--no-source", "--stop", "--watch", 0, "--", *command)
    assert "make_loader(" not in (tmp_path / "private/report.html").read_text()
    (tmp_path / "shared_helper.py").write_text("")
    fix = first_fix()
    assert (fix["diff"], fix["place"]["file"], fix["place"]["line"]) == (None, "shared_helper.py", 25)


@pytest.mark.thorough
def test_no_output_has_a_secret_of_the_command_or_of_an_error(tmp_path):
    fails = "    if torch.get_num_threads() > 1:\n"
    fails += "        raise OSError(f'postgres://me:swordfish@db {sys.argv[2]}')\n"
    program = script(tmp_path, TRAINS + "import sys\ntoken = 'opensesame'\n" + FOR_EVER + fails)
    secrets = ["hunter2", "hf_" + "aBcDeFgHij" * 3, "0123456789abcdef" * 2, "opensesame"]
    words = ["--key", secrets[0], secrets[1], "--wandb", secrets[2], f'{{"token": "{secrets[3]}"}}']
    outputs = ["-o", "page.html", "--markdown", "answer.md"]
    answer = tried("--fix", "threads=2", *outputs, "--", sys.executable, program, *words)
    assert answer["trials"][0]["reason"] == "OSError: postgres://***@db ***"
    shown = json.dumps(answer) + (tmp_path / "page.html").read_text() + (tmp_path / "answer.md").read_text()
    assert [secret for secret in [*secrets, "swordfish"] if secret in shown] == []


def users_files(folder):
    names = "last.pt best.pt copy.pt previous.pt model.safetensors losses.npy weights.h5"
    names += " log.txt config.json old/a"
    (folder / "old").mkdir()
    for name in names.split():
        (folder / name).write_text("the user's")
    with contextlib.closing(sqlite3.connect(folder / "study.db")) as db:
        db.execute("CREATE TABLE users (own)")
    (folder / "latest").symlink_to("old")
    return state_of(folder)


def state_of(folder):
    files = {
        file: file.is_file() and (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.rglob("*")
    }
    return files, (folder / "latest").readlink()


def processes_in(folder):
    """Those of the program: all but the test itself, and the holder of its sandbox."""
    found = (each for each in psutil.process_iter(["cwd", "cmdline"]) if each.info["cwd"] == str(folder))
    return [each for each in found if each != psutil.Process() and "holder" not in str(each.info["cmdline"])]


def test_neither_a_timed_nor_a_recorded_run_leaves_a_file_or_a_process(tmp_path, monkeypatch, runner):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    before = users_files(tmp_path)
    assert timed(TRIALS / "saves_files.py").error is None
    assert state_of(tmp_path) == before
    runner.diagnose(plain_of(TRIALS / "saves_files.py"), Plan())
    assert state_of(tmp_path) == before
    assert processes_in(tmp_path) == []


def test_files_are_safe_from_an_old_python_and_torch(tmp_path):
    (tmp_path / "last.pt").write_text("the user's")
    text = "import pathlib\ntorch.save(1, 'last.pt')\npathlib.Path('last.pt').write_text('')\n"
    text += "pathlib.Path('last.pt').unlink()\n"
    text += "for batch in torch.utils.data.DataLoader(torch.ones(9999, 32)): train(batch)"
    recorded = Recorded(script(tmp_path, TRAINS + text), parts.python_with("oldtorch"))
    assert recorded.results_with("workers=2") == "identical" and recorded.fixed.fed
    assert (tmp_path / "last.pt").read_text() == "the user's"


@pytest.mark.thorough
def test_under_torchrun(tmp_path):
    text = """torch.distributed.init_process_group("gloo")
import loop
loop.model = torch.nn.parallel.DistributedDataParallel(model)
"""
    recorded = Recorded([*torchrun(2), script(tmp_path, TRAINS + text + FOR_EVER + "    gc.collect()\n")])
    assert recorded.results_with("no_gc_collect") == "identical" and "-    gc.collect()" in recorded.diff
    assert processes_in(tmp_path) == []


@pytest.mark.thorough
def test_a_hugging_face_trainer():
    recorded = Recorded([PROGRAMS / "hf_trainer.py", "out"])
    assert recorded.results_with("workers=2") == "identical"
    assert "if sys.argv[2:] else 2," in recorded.diff


@pytest.mark.thorough
def test_a_trainer_that_is_driven_by_flags(tmp_path):
    text = (PROGRAMS / "hf_trainer.py").read_text()
    made = text[text.index("arguments = ") : text.index("trainer = ")]
    parsed = "parser = transformers.HfArgumentParser(transformers.TrainingArguments)\n"
    parsed += "(arguments,) = parser.parse_args_into_dataclasses()\n"
    flags = "--output_dir out --use_cpu --max_steps 400 --optim adamw_torch --remove_unused_columns False"
    recorded = Recorded([script(tmp_path, text.replace(made, parsed)), *flags.split()])
    assert (
        recorded.results_with("workers=2", "fused_optimizer") in ("identical", "close") and not recorded.diff
    )
    assert recorded.edit.as_command().endswith(
        f"{flags.replace('_torch', '_torch_fused')} --dataloader_num_workers 2"
    )
    assert recorded.fixed.origins.used_loaders()[0].settings["num_workers"] == 2


@pytest.mark.thorough
def test_lightning(tmp_path):
    recorded = Recorded([PROGRAMS / "lightning_fit.py", "out"])
    assert recorded.results_with("workers=2", "fused_optimizer") in ("identical", "close")
    assert "DataLoader(torch.randn(100, 8), num_workers=2), DataLoader(torch.randn(10, 8))" in recorded.diff
    assert "lr=0.01, fused=True" in recorded.diff
    assert recorded.results_with("autocast", "compile") == "close"
    assert 'precision="bf16-mixed"' in recorded.diff and "torch.compile(self.layer)(batch)" in recorded.diff
    assert not list(tmp_path.iterdir())


def test_jax(tmp_path):
    text = (PROGRAMS / "jax_loop.py").read_text()
    text = text.replace("mode = sys", 'jax.config.update("jax_debug_nans", True)\nmode = sys')
    recorded = Recorded([script(tmp_path, text), "plain"])
    recorded.program.report.machine["gpu"] = "a pretended one"
    assert recorded.results_with("no_anomaly_detection", "tf32") == "identical"
    assert len(recorded.plain.losses) == 15 and '"jax_debug_nans", False' in recorded.diff


@pytest.mark.thorough
def test_keras(tmp_path):
    text = """import sys, keras, numpy as np, tensorflow as tf
tf.config.experimental.enable_tensor_float_32_execution(False)
model = keras.Sequential([keras.layers.Dense(4), keras.layers.Dense(1)])
model.compile("sgd", "mse")
if sys.argv[1:]:
    tf.train.Checkpoint(model).save("checkpoint")
model.fit(np.random.rand(80_000, 4), np.ones(80_000), batch_size=8, verbose=0)
"""
    program, python = script(tmp_path, text), parts.python_with("tensorflow")
    recorded = Recorded(program, python)
    recorded.program.report.machine["gpu"] = "a pretended one"
    assert recorded.results_with("tf32", "threads=1", "autocast", "compile") == "close"
    assert timed([program, "save"], python).error is None
    assert list(tmp_path.iterdir()) == [program]


@pytest.mark.thorough
def test_over_ssh(server, tmp_path):
    for name in ("loop.py", "slow_logger.py"):
        shutil.copy(TRIALS / name, server.home)
    words = ["--ssh", "box", "--ssh-dir", "~", "--fix", "skip=send_metrics", "--fix", "tf32"]
    answer = tried(
        *words, "--", parts.python_with("oldtorch"), "slow_logger.py", env=environment(**server.env)
    )
    skip, tf32 = answer["trials"]
    assert (skip["where"], skip["results"]) == (["slow_logger.py:16"], "identical")
    assert (tf32["outcome"], tf32["gain"]) == ("failed", None) and "uses no GPU" in tf32["reason"]
    assert sorted(file.name for file in server.home.iterdir()) == ["loop.py", "slow_logger.py"]


@pytest.mark.parametrize("victim", ["whyidle", "its connections"])
@pytest.mark.thorough(after=1)
def test_nothing_stays_on_the_server_after_a_kill(server, victim):
    temporary = server.root / "tmp"
    temporary.mkdir()
    script(server.home, "import os\nopen('model.pt', 'w')\nos.execvp('sleep', ['sleep', '900'])")
    words = ["--ssh", "box", "--ssh-dir", "~", "--ssh-setup", f"export TMPDIR={temporary}"]
    line = [*parts.WHYIDLE, "try", *words, "--", sys.executable, "program.py"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=environment(**server.env)) as process:
        wait_for(lambda: any(each.info["cmdline"] == ["sleep", "900"] for each in processes_in(server.home)))
        whyidle = psutil.Process(process.pid)
        for each in [whyidle] if victim == "whyidle" else whyidle.children():
            each.kill()
        assert victim == "whyidle" or "the trial on box has been stopped" in process.stderr.read()
        wait_for(lambda: not processes_in(server.home) and not list(temporary.iterdir()))
    assert [file.name for file in server.home.iterdir()] == ["program.py"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--fix", "faster", "--", "python"], "there is no fix 'faster'"),
        (["--fix", "workers=0", "--", "python"], "a number above 0"),
        (["--fix", "workers=2", "--fix", "workers=4", "--", "python"], "give workers once"),
        (["--fix", "skip", "--", "python"], "a function's name"),
        (["--patch", "absent/a.diff", "--", sys.executable], "no such folder"),
        (["--patch", TRIALS / "loop.py", "--", sys.executable], "a file of another kind"),
        (["--ssh", "box", "--network", "--", "srun", "python"], "outside the sandbox"),
        (["--edit", TRIALS / "loop.py", "--", sys.executable], "No valid patches in input"),
        (["--since", "HEAD", "--", sys.executable], "cannot compare with HEAD"),
        (["--since", "HEAD", "--fix", "tf32", "--", sys.executable], "neither --fix nor --edit"),
        (["--instead", "python 'a", "--", sys.executable], "No closing quotation"),
        (["--instead", "srun python", "--ssh", "box", "--", "python"], "outside the sandbox"),
        (["--", "absent-program"], "no such program"),
        (["--", sys.executable, "-c", "1 / 0"], "ZeroDivisionError"),
        (["--", sys.executable, "-c", "pass"], "no steps were found"),
    ],
)
def test_bad_usage(words, message):
    done = parts.whyidle("try", *words)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
