"""The edits that `whyidle try --patch` writes. In each case, `#!` marks where the fix took effect."""

import shutil
import subprocess

import pytest

from tests import parts
from whyidle.analyze.trials.runs import Effect, Run
from whyidle.capture.trials.fixes import FIXES
from whyidle.cli.trying.patch import Patch

LOOP = "import torch\nmodel = M()\n{}for x in xs:\n    while 1:\n        step()  #!\n"
CASES = [
    ("workers=4", "l = DataLoader(d)  #!\n", "l = DataLoader(d, num_workers=4)  #!\n"),
    ("workers=4", "l = DataLoader(é('é'), num_workers=a.n)  #!", "l = DataLoader(é('é'), num_workers=4)  #!"),
    (
        "workers=4",
        "l = DataLoader(  #!\n    (d),  # x\n)\n",
        "l = DataLoader(  #!\n    (d), num_workers=4,  # x\n)\n",
    ),
    ("workers=4", "l = DataLoader(d, **settings)  #!\n", None),
    ("workers=4", "l = DataLoader(d, 8, True, None, None, 0)  #!\n", None),
    ("workers=4", "l = library.make(d)  #!\n", None),
    (
        "workers=4",
        "a = TrainingArguments()\nt.train()  #!\n",
        "a = TrainingArguments(dataloader_num_workers=4)\nt.train()  #!\n",
    ),
    ("fused_optimizer", "o = Adam(p, foreach=False)  #!\n", "o = Adam(p, foreach=None, fused=True)  #!\n"),
    ("fused_optimizer", "o = optim.RMSprop(p)  #!\n", "o = optim.RMSprop(p, foreach=True)  #!\n"),
    ("fused_optimizer", "o = SGD(p for p in ps)  #!\n", None),
    ("no_gc_collect", "for x in xs:\r\n    f()\r\n    gc.collect()  #!\r\n", "for x in xs:\r\n    f()\r\n"),
    ("no_gc_collect", "if x: gc.collect()  #!\n", "if x: pass  #!\n"),
    ("no_gc_collect", "\ufeffgc.collect(); f()  #!\n", "\ufeffpass; f()  #!\n"),
    ("no_gc_collect", "if x:\n    gc.collect()  #!\n    gc.collect()  #!\n", "if x:\n    pass  #!\n"),
    ("no_gc_collect", "freed = gc.collect()  #!\n", None),
    ("no_empty_cache", "f()\ntorch.cuda.empty_cache()  #!\n", "f()\n"),
    ("skip=Log.send", "f()\nlog.send(\n    1,\n)  #!\n", "f()\n"),
    ("no_launch_blocking", "f()\nos.environ['CUDA_LAUNCH_BLOCKING'] = '1'  #!\n", "f()\n"),
    (
        "no_anomaly_detection",
        "import torch\nwith detect_anomaly():  #!\n    f()\n",
        "import torch\nwith torch.autograd.set_detect_anomaly(False):  #!\n    f()\n",
    ),
    (
        "no_anomaly_detection",
        "t = Trainer(detect_anomaly=True)\nt.fit()  #!\n",
        "t = Trainer(detect_anomaly=False)\nt.fit()  #!\n",
    ),
    ("compile", LOOP.format(""), LOOP.format("model.compile()\n")),
    ("compile", "for x in xs:\n    model = M()\n    step()  #!\n", None),
    ("threads=2", LOOP.format(""), LOOP.format("torch.set_num_threads(2)\n")),
    (
        "freeze_gc",
        "import a\ndef main():\n\tfit()  #!\n",
        "import a\nimport gc\ndef main():\n\tgc.freeze()\n\tfit()  #!\n",
    ),
    ("autocast", LOOP.format(""), None),
]


def add(patch, fix, file, folder, framework="torch"):
    id, _, value = fix.partition("=")
    text = file.read_bytes().decode()
    sites = [
        [[str(file), number, "model"]] for number, line in enumerate(text.splitlines(), 1) if "#!" in line
    ]
    run = Run(0, effects=[Effect(sites, "", "", "")], folder=str(folder), sources={str(file): text})
    return patch.add(FIXES[id](value), run, framework)


def apply(patch, folder):
    git = parts.need(shutil.which("git"), "git")
    subprocess.run(
        [git, "-c", "core.autocrlf=false", "apply"],
        input=patch.diff(),
        cwd=patch.folder() or folder,
        check=True,
    )


@pytest.mark.parametrize(("fix", "before", "after"), CASES)
def test_git_applies_the_edit_or_there_is_none(tmp_path, fix, before, after):
    file, patch = tmp_path / "my träin.py", Patch()
    file.write_bytes(before.encode())
    places = add(patch, fix, file, tmp_path)
    assert bool(places) == bool(patch.diff()) == (after is not None)
    if after:
        apply(patch, tmp_path)
        assert file.read_bytes() == after.encode()


def test_two_fixes_in_one_call_of_a_file_outside_the_working_folder(tmp_path):
    file, patch = tmp_path / "train.py", Patch()
    file.write_text("x = 1\nDataLoader(d)  #!\n")
    assert add(patch, "workers=2", file, tmp_path / "elsewhere") == [f"{file.as_posix()}:2"]
    assert add(patch, "pin_memory", file, tmp_path / "elsewhere")
    apply(patch, None)
    assert "DataLoader(d, num_workers=2, pin_memory=True)" in file.read_text()


def test_torchs_edit_is_not_made_in_a_jax_program(tmp_path):
    (file := tmp_path / "train.py").write_text(LOOP.format(""))
    assert not add(Patch(), "tf32", file, tmp_path, "jax")
