"""A failed run is explained by its first error. The logs are those of real programs."""

import subprocess
import sys
import tempfile

import pytest

from tests.capture.machines import machine, on  # noqa: F401
from tests.capture.runs import environment, script, torchrun
from whyidle.capture.launcher.failure import first_error

# ruff: noqa: F811

pytestmark = pytest.mark.slow


def explained(*command):
    with tempfile.TemporaryFile() as log:
        code = subprocess.run(command, stdout=log, stderr=log, env=environment()).returncode
        return first_error(log, 128 - code if code < 0 else code)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("import atexit; atexit.register(lambda: 1 / 0); raise ValueError('first')", "ValueError: first"),
        ("import atexit; atexit.register(print, 'x\\n' * 10**5); {}['label']", "KeyError: 'label'"),
        ("class Diverged(Exception): pass\nprint('\\r50%', end=''); raise Diverged", "Diverged"),
        (
            "print('ValueError: only a word'); raise OSError('real:\\n  its cause')",
            "OSError: real: its cause",
        ),
        ("try: {}[1]\nexcept KeyError as e: raise ValueError('no label 1') from e", "ValueError: no label 1"),
        (
            "try: {}[1]\nfinally: [][0]",
            "KeyError: 1; while that was handled, IndexError: list index out of range",
        ),
        ("class A:\n def __del__(self): 1 / 0\nA(); raise ValueError('real')", "ValueError: real"),
        (
            "import argparse; argparse.ArgumentParser('t').parse_args(['-x'])",
            "t: error: unrecognized arguments: -x",
        ),
        ("def f(:", "SyntaxError: invalid syntax"),
        ("import os; print('epoch 1', flush=True); os.abort()", "it was ended by SIGABRT"),
        (
            "import sys; print('epoch 1', flush=True); sys.exit('no data')",
            "it ended with exit code 1. no data",
        ),
    ],
)
def test_a_python_program(text, error):
    assert explained(sys.executable, "-c", text) == error


def test_a_shell_script():
    assert "absent-program" in explained("sh", "-c", "absent-program; echo cleaning up; exit 1")


def test_a_loaders_worker():
    text = "from torch.utils.data import DataLoader\n"
    text += "list(DataLoader([1], num_workers=1, collate_fn=lambda _: {}['label']))"
    assert explained(sys.executable, "-c", text) == "KeyError: 'label'"


@pytest.mark.thorough
def test_the_rank_that_failed_and_not_those_that_waited_for_it(tmp_path):
    text = """import torch
torch.distributed.init_process_group("gloo")
if torch.distributed.get_rank():
    raise ValueError("no such shard")
torch.distributed.barrier()
"""
    assert explained(sys.executable, *torchrun(2), script(tmp_path, text)) == "ValueError: no such shard"


@on("overlays-user")
def test_an_error_that_the_program_outlived_is_not_the_cause(machine):
    text = """
        import traceback
        try:
            import absent
        except ImportError:
            traceback.print_exc()
        step(), step()
        raise ValueError("real")
    """
    assert machine.fails(text) == "ValueError: real"
