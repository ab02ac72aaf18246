"""A capture knows which of the program's modules are the user's own, and which were installed."""

import importlib.util
import sys

import pytest

from tests import parts
from tests.capture.runs import AT_ONCE, description, note_codes, only_trace, run, script
from tests.capture.simulated import stack
from whyidle.analyze import Trace
from whyidle.capture import owners

PROGRAM = """
import rare_tool
from datasets import table
from whyidle.capture import step
import {framework}

for _ in range(400):
    table.augment(rare_tool.spin)
    {work}
    step()
"""
SPIN = (
    "import time\ndef spin():\n    end = time.time() + 0.005\n    while time.time() < end: sum(range(9999))\n"
)
WORK = {
    "torch": "torch.ones(2).sum()",
    "jax": "jax.numpy.ones(2).sum()",
    "tensorflow": "tensorflow.ones(2) + 1",
}


@pytest.mark.slow
@pytest.mark.parametrize("framework", WORK)
@pytest.mark.thorough
def test_an_unknown_package_is_a_library_and_a_known_name_can_be_the_users(tmp_path, framework):
    """By its names alone, datasets/table.py would be Hugging Face's, and rare_tool.py the user's."""
    for folder in ("site-packages", "project/datasets"):
        (tmp_path / folder).mkdir(parents=True)
    script(tmp_path, SPIN, "site-packages/rare_tool.py")
    script(tmp_path, "def augment(tool):\n    tool()\n", "project/datasets/table.py")
    program = script(tmp_path, PROGRAM.format(framework=framework, work=WORK[framework]), "project/train.py")
    python = parts.python_with(framework) if framework == "tensorflow" else sys.executable
    run(tmp_path / "out", "--", python, program, env={"PYTHONPATH": tmp_path / "site-packages"})

    modules = only_trace(tmp_path / "out")["modules"]
    assert modules["own"] == ["datasets/", "train.py"]
    assert {"rare_tool.py", f"{framework}/", "json/"} <= set(modules["installed"])
    with Trace(tmp_path / "out") as trace:
        roles = dict(trace.sql("SELECT DISTINCT name, role FROM spans").values)
    assert (roles["datasets/table.py(1): augment"], roles["rare_tool.py(2): spin"]) == ("user", "library")


def test_listing_the_modules_imports_no_lazy_one(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    file = script(tmp_path, "raise SystemExit('imported')", "lazy_one.py")
    spec = importlib.util.spec_from_file_location("lazy_one", file)
    module = importlib.util.module_from_spec(spec)
    importlib.util.LazyLoader(spec.loader).exec_module(module)
    monkeypatch.setitem(sys.modules, "lazy_one", module)
    monkeypatch.setitem(sys.modules, "no_module", 5)
    try:
        assert "lazy_one.py" in owners.modules()["own"]
    finally:
        monkeypatch.undo()  # before pytest itself looks at the modules


@pytest.mark.parametrize(
    ("path", "owner"),
    [
        ("/job/torchinductor_notes.py", owners.USER),
        ("/job/torchinductor_tests/model.py", owners.USER),
        ("/job/my-site-packages/model.py", owners.USER),
        ("/tmp/torchinductor_me/ab/cab.py", owners.LIBRARY),
        (f"/cache/ab/c{'a' * 51}.py", owners.LIBRARY),
        ("/tmp/__autograph_generated_fileabc.py", owners.LIBRARY),
    ],
)
def test_whose_a_file_is(path, owner):
    assert owners.owner_of(path) == owner


def test_an_environment_named_torch_does_not_make_its_packages_torchs():
    packages = "/envs/torch/lib/python3.11/site-packages"
    frames = stack(f"{packages}/numpy/fft.py:rfft:1", f"{packages}/torch/nn/init.py:ones_:1")
    assert [function.is_in(("torch",)) for function, _ in frames] == [False, True]


@pytest.mark.slow
def test_a_program_that_puts_a_path_object_on_sys_path_is_recorded(tmp_path):
    text = """
import pathlib, sys, torch
from whyidle.capture import step
sys.path.append(pathlib.Path("site-packages"))
for _ in range(5):
    torch.ones(2).sum()
    step()
"""
    run(tmp_path / "out", *AT_ONCE, "--", sys.executable, script(tmp_path, text))
    assert (description(tmp_path / "out")["engine"], note_codes(tmp_path / "out")) == ("torch", [])
