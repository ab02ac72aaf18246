"""Installed outside the checkout, as a user gets it."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv

import pytest

from tests.parts import ROOT, SAMPLES, need

pytestmark = pytest.mark.slow
PACKAGED = (
    "analyze",
    "batch",
    "capture",
    "cli",
    "reports",
    "trials",
    "pyproject.toml",
    "README.md",
    "LICENSE",
)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.thorough(after=1)
def test_it_reports_on_a_sample(tmp_path, source):
    project = tmp_path / "project"
    project.mkdir()
    for name in PACKAGED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, project / name)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", cwd=project)
        [wanted] = project.glob("dist/*.whl")
    else:
        git = [
            need(shutil.which("git"), "git"),
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
        ]
        for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
            run(*git, *step, cwd=project)
        wanted = f"git+{project.as_uri()}"
    venv.create(tmp_path / "env")
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    run(sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-deps", wanted)
    shutil.rmtree(project, ignore_errors=True)
    # The dependencies are borrowed from this environment, after the new one's own packages.
    [packages] = (tmp_path / "env").glob("**/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    assert str(packages) in run(
        scripts / "python", "-c", "import whyidle.analyze as a; print(a.__file__)", cwd=tmp_path
    )
    sample = SAMPLES / "simulated_input_bound.json.gz"
    report = json.loads(run(scripts / "whyidle", "report", sample, "--json", "-o", "out.html", cwd=tmp_path))
    assert report["verdict"]["label"] == "input_bound"
    assert "data loading" in (tmp_path / "out.html").read_text(encoding="utf-8")
