"""The guide for a coding assistant, followed word for word; and what a capture stores of its making."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests import parts
from tests.capture.runs import environment
from whyidle.analyze import analyze
from whyidle.capture.folder import made

pytestmark = pytest.mark.slow
PROGRAM = """import gc, torch
torch.manual_seed(0)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(100_000):
    optimizer.zero_grad()
    model(torch.randn(16, 8)).square().mean().backward()
    optimizer.step()
    gc.collect()
"""


def git(folder, *words, **options):
    line = [
        parts.need(shutil.which("git"), "git"),
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@example.org",
        *words,
    ]
    return subprocess.run(
        line, cwd=folder, check=True, capture_output=True, text=True, **options
    ).stdout.strip()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(tmp_path, *words)
    return tmp_path


@pytest.mark.thorough
def test_the_guides_commands_find_an_edit_and_prove_it(project):
    guide = parts.whyidle("skill").stdout
    record, read, prove = (shlex.split(line)[1:] for line in re.findall(r"```sh\n +(.*)", guide))
    env = environment(PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    assert parts.whyidle(*record, cwd=project, env=env).returncode == 0
    fix = json.loads(parts.whyidle(*read, cwd=project).stdout)["findings"][0]["fixes"][0]
    assert fix["place"] == {"file": "train.py", "line": 9}
    git(project, "apply", input=fix["diff"] + "\n")
    done = parts.whyidle(*prove, cwd=project, env=env)
    [trial] = json.loads(done.stdout)["trials"]
    assert (done.returncode, trial["kept"], trial["results"]) == (0, True, "identical") and len(
        done.stdout
    ) < 10_000

    found = analyze(project / "capture").made
    assert (found.command, found.git_commit, found.git_changed) == (
        "python train.py",
        git(project, "rev-parse", "HEAD"),
        False,
    )
    assert 0 < (datetime.now(UTC) - datetime.fromisoformat(found.time)).total_seconds() < 3600


def test_a_command_is_stored_masked_and_git_is_only_read(project, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(project)
    (project / "train.py").write_text("changed")
    index = (project / ".git/index").stat().st_mtime_ns
    found = made.of_command(["python", "-c", "login('hunter2')", "--token", "hunter3", "-c", "a.yaml"])
    assert found["git_changed"] and (project / ".git/index").stat().st_mtime_ns == index
    assert "hunter" not in found["command"] and found["command"].endswith("-c a.yaml")
    monkeypatch.chdir(tmp_path_factory.mktemp("plain"))
    assert made.of_command(["a"]) == {"command": "a"}
