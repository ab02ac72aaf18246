"""What `whyidle run` must leave alone, what it refuses, and how it chooses an engine."""

import json
import os
import sys
import zipfile

import pytest

from tests import parts
from tests.capture.runs import TRAIN, description, run, script
from whyidle.capture.doctor import probe
from whyidle.capture.launcher import nsys
from whyidle.capture.launcher.engine import choose_engine
from whyidle.capture.launcher.program import is_python
from whyidle.capture.options import Options

AWKWARD = ["a b", "it's", '"quoted"', "", "$HOME", "back\\slash", "*", "--stop", "%p", "é\n;"]


@pytest.mark.slow
def test_arguments_streams_path_and_sitecustomize_are_untouched(tmp_path):
    (tmp_path / "site").mkdir()
    script(tmp_path / "site", "VALUE = 42", "sitecustomize.py")
    text = """
import json, sitecustomize, sys
print(json.dumps([sys.argv[1:], sys.stdin.read(), sitecustomize.VALUE, sys.path[1]]))
sys.exit(3)
"""
    words = ["--", sys.executable, script(tmp_path, text), *AWKWARD]
    done = run(tmp_path / "capture", *words, code=3, input="piped", env={"PYTHONPATH": tmp_path / "site"})
    assert json.loads(done.stdout) == [AWKWARD, "piped", 42, str(tmp_path / "site")]
    assert "nothing was recorded" in done.stderr
    assert not (tmp_path / "capture").exists()


@pytest.mark.slow
def test_a_program_may_have_modules_named_like_the_standard_librarys(tmp_path):
    names = ("statistics", "random", "platform", "json", "token")
    for name in names:
        script(tmp_path, "OWN = True", f"{name}.py")
    text = f"print(*[__import__(name).OWN for name in {names}])"
    done = run(tmp_path / "capture", "--", sys.executable, script(tmp_path, text))
    assert done.stdout == "True True True True True\n"


@pytest.mark.slow
@pytest.mark.thorough
def test_default_folder_keeps_only_harmless_variables(tmp_path):
    env = {
        **os.environ,
        "API_TOKEN": "planted-4f9a",
        "OMP_NUM_THREADS": "1",
        "PYTORCH_ALLOC_CONF": "expandable_segments:True",
    }
    done = parts.whyidle("run", "--warmup", 0, sys.executable, TRAIN, "--steps", 3, cwd=tmp_path, env=env)
    assert done.returncode == 0
    (folder,) = tmp_path.glob("whyidle-*")
    found = description(folder)
    assert (found["format"], found["version"], found["engine"]) == ("whyidle-capture", 3, "torch")
    assert {"os", "cpu", "usable_cores", "speed_probe_ns", "env.OMP_NUM_THREADS"} <= set(found["machine"])
    assert found["machine"]["env.PYTORCH_ALLOC_CONF"] == "expandable_segments:True"
    assert "planted-4f9a" not in json.dumps(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--", "no-such-program"], "no such program"),
        (["--", "train.py"], "python train.py"),
        (["--engine", "nsys", "--nsys", "no-such-nsys", "--", sys.executable], "developer.nvidia.com"),
        (["--engine", "nsys", "--nsys", sys.executable, "--", sys.executable], "not Nsight Systems"),
        (["--steps", "0", "--", sys.executable], "--steps"),
        (["--seconds", "nan", "--", sys.executable], "--seconds"),
        (["--seconds", "1", "--steps", "1", "--", sys.executable], "not both"),
        (["--ssh-dir", "x", "--", sys.executable], "need --ssh"),
        ([], "COMMAND"),
    ],
)
def test_bad_usage_says_why_and_leaves_nothing(tmp_path, words, said):
    done = run(tmp_path / "capture", *words, code=2, cwd=tmp_path)
    assert said in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_program_that_fails_at_once_is_not_called_too_short(tmp_path):
    done = run(tmp_path, "--", sys.executable, "-c", "raise SystemExit(3)", code=3)
    assert "exit code 3 before its first step" in done.stderr
    assert "--seconds" not in done.stderr


@pytest.mark.slow
def test_a_folder_in_use_is_refused(tmp_path):
    kept = script(tmp_path, "mine")
    assert "not empty" in run(tmp_path, "--", sys.executable, "-c", "", code=2).stderr
    assert "cannot make" in run(kept, "--", sys.executable, "-c", "", code=2).stderr
    assert kept.read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"#!/env/bin/python3.9\nimport app", True),
        (b"#!/bin/sh\n'''exec' '/a long/path/python' \"$0\"", True),
        (b"#!/bin/bash\ntorchrun --nproc-per-node 2 -m app", True),
        (b"#!/bin/bash\n./server --port 1", False),
        (b"\x7fELF libtorch_python.so", False),
    ],
)
def test_which_commands_are_python(tmp_path, content, expected):
    file = tmp_path / "tool"
    file.write_bytes(content)
    file.chmod(0o755)
    assert is_python([str(file)]) == expected
    assert is_python(["env", "A=1", str(file), "--flag"]) == expected


def test_a_windows_console_command_is_python(tmp_path):
    file = tmp_path / "mlagents-learn.exe"
    file.write_bytes(b"MZ" + bytes(10_000))
    file.chmod(0o755)
    assert not is_python([str(file)])
    with zipfile.ZipFile(file, "a") as tail:
        tail.writestr("__main__.py", "")
    assert is_python([str(file)])


@pytest.mark.parametrize(
    ("cupti", "found", "engine", "said"),
    [
        (True, "nsys", None, ""),
        (False, "nsys", "nsys", "Nsight Systems will"),
        (False, None, None, "host's side only"),
    ],
)
def test_windows_torch_without_cupti(monkeypatch, capsys, cupti, found, engine, said):
    monkeypatch.setattr(probe, "ask", lambda *_: {"gpu": True, "cupti": cupti})
    monkeypatch.setattr(nsys, "find", lambda _: found)
    assert choose_engine([sys.executable, "train.py"], Options(), windows=True) == engine
    message = capsys.readouterr().err
    assert said in message if said else not message


@pytest.mark.parametrize(
    ("imports", "engine"),
    [
        ("import cupy as cp", "nsys"),
        ("import os, pycuda.driver", "nsys"),
        ("from numba import njit, cuda", "nsys"),
        ("from numba import njit", None),
        ("import cupy\nfrom torch import nn", None),
        ("import warping  # not import warp", None),
    ],
)
def test_a_script_for_another_gpu_library_gets_nsys(tmp_path, monkeypatch, imports, engine):
    monkeypatch.setattr(nsys, "find", lambda _: "nsys")
    assert choose_engine([sys.executable, str(script(tmp_path, imports))], Options(), windows=False) == engine
