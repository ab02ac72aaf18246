"""The nsys engine, under a real nsys."""

import contextlib
import json
import signal
import sqlite3
import subprocess
import sys

import pytest

from tests import parts
from tests.capture.runs import (
    TRAIN,
    assert_blames,
    description,
    events,
    inside,
    named,
    only_trace,
    run,
    samples_of,
    script,
    started,
)
from tests.capture.test_command import AWKWARD
from whyidle.capture.doctor.checks import check_nsys
from whyidle.capture.launcher import launch, nsys, nsys_session
from whyidle.capture.options import Options

SECRET = "planted-7c1e-secret"
LOOP = "echo running; while :; do sleep 0.1; done"


@pytest.fixture
def env():
    return {"WHYIDLE_NSYS": parts.nsys(), "API_TOKEN": SECRET}


@pytest.mark.slow
def test_steps_are_found_and_no_secret_is_kept(tmp_path, env):
    leaky = "import os, runpy; print(os.environ['API_TOKEN'])\n"
    leaky += f"runpy.run_path({str(TRAIN)!r}, run_name='__main__')"
    words = [sys.executable, "-c", leaky, "--end", "exit", "--until", SECRET, "--until", ""]
    done = run(tmp_path, "--engine", "nsys", "--steps", 10, "--", *words, env=env, code=7)
    assert done.stdout == f"{SECRET}\nlooped\n"
    found = events(tmp_path)
    steps = named(found, "whyidle.step#")
    assert len(steps) == len(only_trace(tmp_path)["profiled_step_ns"]) == 10
    assert all(len(named(inside(found, step), "): prepare_batch")) == 1 for step in steps)
    with contextlib.closing(sqlite3.connect(tmp_path / "trace.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM PROCESSES WHERE pid = 1").fetchone() == (0,)
        lost = "SELECT count(*) FROM OSRT_API WHERE nameId NOT IN (SELECT id FROM StringIds)"
        assert db.execute(lost).fetchone() == (0,)
    assert SECRET not in done.stderr
    assert only_trace(tmp_path)["unprofiled_step_ns"] == []  # nothing is true under nsys
    for file in tmp_path.iterdir():
        assert SECRET.encode() not in file.read_bytes(), file
    assert SECRET not in str(samples_of(tmp_path))
    kept = {"capture.json", "trace.sqlite", "report.html", only_trace(tmp_path)["samples"]}
    assert {file.name for file in tmp_path.iterdir()} == kept
    assert_blames(tmp_path, "host_code", "prepare_batch")
    stats = [env["WHYIDLE_NSYS"], "stats", "--report", "nvtx_sum", tmp_path / "trace.sqlite"]
    assert "whyidle.step" in subprocess.check_output(stats, text=True)  # NVIDIA's tools still open it


@pytest.mark.slow
def test_it_is_the_default_for_other_programs_and_leaves_them_alone(tmp_path, env):
    shell = 'cat; printf "%s\\0" "$@"; echo own >&2; exit 5'
    done = run(tmp_path, "--", "sh", "-c", shell, "sh", *AWKWARD, env=env, input="piped\0", code=5)
    assert done.stdout.split("\0") == ["piped", *AWKWARD, ""]
    assert done.stderr.startswith("own\n")
    assert description(tmp_path)["engine"] == "nsys"


@pytest.mark.slow
def test_ctrl_c_reaches_the_program_and_leaves_the_trace(tmp_path, env):
    with started(tmp_path, "--", "sh", "-c", f"trap 'exit 9' INT; {LOOP}", env=env) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(240) == 9
    assert (tmp_path / only_trace(tmp_path)["file"]).exists()


@pytest.mark.slow
@pytest.mark.thorough
def test_waits_for_a_signal_records_for_a_time_and_stops(tmp_path, env):
    with started(
        tmp_path, "--on-signal", "--seconds", 1, "--stop", "--", "sh", "-c", LOOP, env=env
    ) as process:
        assert process.stdout.readline() == "running\n"
        assert not (tmp_path / "capture.json").exists()
        process.send_signal(signal.SIGUSR1)
        assert process.wait(240) == 0
    assert json.loads((tmp_path / "capture.json").read_text())["engine"] == "nsys"


@pytest.mark.slow
@pytest.mark.thorough
def test_python_after_a_delay(tmp_path, env):
    words = [sys.executable, TRAIN, "--until", tmp_path / "never"]
    run(
        tmp_path,
        "--engine",
        "nsys",
        "--delay",
        1,
        "--steps",
        10,
        "--stop",
        "--watch",
        0,
        "--",
        *words,
        env=env,
    )
    assert len(named(events(tmp_path), "whyidle.step#")) == 10
    assert only_trace(tmp_path)["modules"]["own"] == ["train.py"]


def test_only_flags_that_this_nsys_lists_are_passed():
    real = nsys.flags(nsys.call(str(parts.nsys()), "profile", "--help")[1], windows=False)
    assert {"--trace=cuda,nvtx,osrt", "--cuda-graph-trace=node", "--kill=none"} <= set(real)
    usage = "-t, --trace=\n 'osrt'\n--kill=\n 'true' or 'false'\n-s, --sample=\n 'none'\n--wait-for=\n"
    assert nsys.flags(usage, windows=True) == ["--trace=cuda,nvtx", "--sample=none", "--kill=false"]


def test_the_newest_nsys_is_found_in_its_windows_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    assert nsys.find(windows=True) is None
    for version in ("2024.9.1", "2024.10.1", "2023.4.4"):
        folder = tmp_path / f"NVIDIA Corporation/Nsight Systems {version}/target-windows-x64"
        folder.mkdir(parents=True)
        (folder / "nsys.exe").touch()
    assert "2024.10.1" in nsys.find(windows=True)


# Stands in for an nsys that answers questions, runs the program, and then does something else than report.
BROKEN = """#!/bin/sh
case "$*" in
  --version) echo "NVIDIA Nsight Systems version 2025.3.1"; exit ;;
  "profile --help") echo "--session-new"; exit ;;
esac
while [ "$1" != --output ]; do shift; done
shift 2
"$@"
{then}
"""


def broken_nsys(tmp_path, then):
    (tmp_path / "target").mkdir()
    file = script(tmp_path / "target", BROKEN.format(then=then), "nsys")
    file.chmod(0o755)
    return str(file)


@pytest.mark.slow
def test_an_importer_that_cannot_load_is_named_before_the_program_starts(tmp_path):
    program = broken_nsys(tmp_path, "")
    (tmp_path / "host").mkdir()
    fails = "#!/bin/sh\necho 'error while loading shared libraries: libdw.so.1: cannot open it' >&2; exit 127"
    script(tmp_path / "host", fails, "QdstrmImporter").chmod(0o755)
    check = check_nsys(program)
    assert check.state == "missing" and "libdw.so.1" in check.found and "libdw1" in check.remedy
    done = run(tmp_path / "capture", "--nsys", program, "--", "echo", "ran", code=2)
    assert "libdw.so.1" in done.stderr and not done.stdout


def test_doctor_tries_a_recording(tmp_path):
    check = check_nsys(broken_nsys(tmp_path, "echo The agent is gone"))
    assert check.state == "missing" and "wrote no report: The agent is gone" in check.found


def test_an_nsys_that_never_finishes_is_given_up(tmp_path, monkeypatch, capfd):
    program = broken_nsys(tmp_path, "exec sleep 600")
    assert nsys.call(program, "--output", "x", "true", limit=0.2) == (False, "nsys gave no answer in 0.2 s")
    monkeypatch.setattr(nsys_session, "LONGEST_FINISH", 0.5)
    (tmp_path / "capture").mkdir()
    assert launch.record(["true"], tmp_path / "capture", Options(nsys=program)) == nsys_session.CODE_LOST
    assert "nsys did not finish" in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.thorough
def test_a_python_that_only_checks_for_torch_does_not_end_the_collection(tmp_path, env):
    line = f"{sys.executable} -c 'import torch'; {sys.executable} {TRAIN}"
    run(tmp_path, "--engine", "nsys", "--steps", 3, "--", "sh", "-c", line, env=env)
    assert len(named(events(tmp_path), "whyidle.step#")) == 3
