"""When nothing is recorded, whyidle names the true cause, and does so while the program still runs."""

import os
import shlex
import sys

import pytest

from tests.capture.runs import TRAIN, run, script, started
from whyidle.capture.launcher.absence import _interpreter_flags

PYTHON = sys.executable
slow = pytest.mark.slow
linux = pytest.mark.skipif(sys.platform != "linux", reason="other processes are looked into on Linux only")


def first_word_of_ours(process):
    return next(line for line in process.stderr if line.startswith("whyidle:"))


@slow
@linux
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("export PYTHONPATH=src; {python}", "resets PYTHONPATH"),
        ("{python} -c ''; unset PYTHONPATH; {python}", "resets PYTHONPATH"),
        ("env -i {python}", "clears the environment"),
        ("{python} -uE", "runs with -E"),
        ("PYTHONPATH=site:$PYTHONPATH {python}", "The sitecustomize in site"),
    ],
)
@pytest.mark.thorough(after=1)
def test_a_wrapper_that_shuts_whyidle_out(tmp_path, line, said):
    (tmp_path / "site").mkdir()
    script(tmp_path / "site", "", "sitecustomize.py")
    program = shlex.join(map(str, [TRAIN, "--until", tmp_path / "end"]))
    text = f"cd {shlex.quote(str(tmp_path))}\n{line.format(python=shlex.quote(PYTHON))} {program}\n"
    with started(tmp_path / "capture", "--", "sh", script(tmp_path, text, "train.sh")) as process:
        assert said in first_word_of_ours(process) and process.poll() is None
        (tmp_path / "end").touch()
        assert process.wait(240) == 0
        assert said in first_word_of_ours(process)


@slow
@linux
@pytest.mark.parametrize("recording", ["contextlib.nullcontext()", "profile()"])
@pytest.mark.thorough
def test_a_helper_that_is_shut_out_raises_no_alarm(tmp_path, recording):
    text = f"""
import contextlib, subprocess, sys, torch
from whyidle.capture import profile
with {recording}:
    subprocess.run([sys.executable, "-I", "-c", "import time, torch; time.sleep(2)"])
"""
    done = run(tmp_path / "capture", "--", PYTHON, script(tmp_path, text))
    assert "not being recorded" not in done.stderr


@slow
def test_a_short_program_that_whyidle_never_entered_is_not_called_too_short(tmp_path):
    done = run(tmp_path, "--", PYTHON, "-I", "-c", "pass")
    assert "No Python process of this command has loaded whyidle" in done.stderr
    assert "--seconds" not in done.stderr


@slow
def test_a_program_with_no_framework(tmp_path):
    assert "imported torch, TensorFlow or JAX" in run(tmp_path, "--", PYTHON, "-c", "pass").stderr


@slow
@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.parametrize("limit", [0, 30_000], ids=["no_file_at_all", "no_trace"])
@pytest.mark.thorough
def test_a_write_that_fails(tmp_path, limit):
    code = (
        "import resource, runpy, tempfile\n"
        "tempfile.gettempdir()\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))\n"
        f"runpy.run_path({str(TRAIN)!r}, run_name='__main__')"
    )
    folder, end = tmp_path / "capture", tmp_path / "end"
    with started(folder, "--", PYTHON, "-B", "-c", code, "--until", end) as process:
        assert "File too large" in first_word_of_ours(process) and process.poll() is None
        assert not [file for file in folder.rglob("trace*") if file.stat().st_size == limit > 0]
        end.touch()
        assert process.wait(240) == 0
        rest = process.stderr.read()
    assert "File too large" in rest and "before its first step" not in rest


@slow
def test_a_program_that_deletes_the_capture_folder(tmp_path):
    folder = tmp_path / "out" / "capture"
    code = (
        f"import runpy, shutil; shutil.rmtree({str(folder.parent)!r})\n"
        f"runpy.run_path({str(TRAIN)!r}, run_name='__main__')"
    )
    done = run(folder, "--", PYTHON, "-c", code)
    assert done.stdout == "looped\n" and done.stderr.count("was deleted while the program ran") == 2


@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ("-u -E train.py -I", "uE"),
        ("-W ignore::ImportWarning -Im train -S", "I"),
        ("-WError -X importtime -S -c pass", "S"),
        ("train.py -E", ""),
    ],
)
def test_which_options_are_pythons_own(arguments, flags):
    assert _interpreter_flags(arguments.split()) == flags
