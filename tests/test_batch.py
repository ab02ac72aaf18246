"""`whyidle batch` on this machine: what it finds, what it writes, and what it survives."""

import csv
import gzip
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pandas
import psutil
import pytest

from tests import parts
from tests.browser import browser, visit  # noqa: F401
from tests.packing import put
from tests.simulator import MS, Machine, programs
from whyidle.analyze import analyze
from whyidle.batch import store
from whyidle.batch.inputs import Inputs

pytestmark = pytest.mark.slow
TINY = parts.SAMPLES / "simulated_tiny_model.json.gz"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and file names")


def rows(folder):
    with (folder / "summary.csv").open(encoding="utf-8", newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def copies(folder, number):
    put(folder, {f"{i}.json.gz": TINY.read_bytes() for i in range(number)})
    return folder


def until(condition, process):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture
def start(tmp_path):
    """Start a command with a temporary folder of its own, tmp_path/tmp."""
    (tmp_path / "tmp").mkdir()
    started = []

    def launch(*words, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        env = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
        started.append(
            subprocess.Popen(list(map(str, words)), env=env, start_new_session=True, **pipes | options)
        )
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.thorough
def test_every_public_trace_has_a_row(tmp_path):
    folders = [parts.shared("corpus"), parts.shared("awkward")]
    expected = {
        str(folder / name): about
        for folder in folders
        for name, about in json.loads((folder / "expected.json").read_bytes()).items()
    }
    done = parts.whyidle("batch", *folders, "-o", tmp_path, timeout=900)
    assert done.returncode == 1, done.stderr
    found = rows(tmp_path)
    assert found.keys() == expected.keys()
    for path, row in found.items():
        assert row["status"] == ("failed" if "error" in expected[path] else "ok")
        assert expected[path].get("error", "") in row["error"] and "fault in whyidle" not in row["error"]
    good = [row for row in found.values() if row["status"] == "ok"]
    assert all((tmp_path / row["report"]).is_file() for row in good)
    for row in {row["verdict"]: row for row in good}.values():  # one trace of each verdict
        report = analyze(row["path"])
        assert (row["verdict"], row["headline"]) == (report.verdict.label, report.verdict.headline)
    assert [Path(path).name for path, row in found.items() if row["job"]] == [
        "rank0.json.gz",
        "rank1.json.gz",
    ]


def test_what_counts_as_a_trace(tmp_path):
    packed = TINY.read_bytes()
    manifest = {"version": 1, "traces": [{"file": "r0.json.gz"}, {"file": "lost.json.gz"}]}
    traces = {
        "a/t.json.gz": packed,
        "renamed": packed,
        "renamed.txt": gzip.decompress(packed),
        "late_events.dat": b'{"notes": "' + b"x" * 100_000 + b'", "traceEvents": []}',
        "export.sqlite": (parts.SAMPLES / "simulated_input_bound.sqlite").read_bytes(),
        "profile.bin": (parts.SAMPLES / "simulated_keras_dqn.xplane.pb").read_bytes(),
        "alone.nsys-rep": b"NVIDIA Tegra Profiler Report",
        "empty.json": b"",
        "cut.json": b'{"schemaVersion": 1, "devicePr',
        "t.json.zst": b"\x28\xb5\x2f\xfd",
        "damaged.gz": b"\x1f\x8bnot gzip at all",
        "capture/r0.json.gz": packed,
    }
    others = {
        "export.nsys-rep": b"NVIDIA Tegra Profiler Report",
        "README.md": b"[a badge](link)",
        "config.json": b'{"lr": 0.1}',
        "metrics.jsonl": b'{"loss": 1}\n{"loss": 2}\n',
        "metrics.json": b'{"loss": 1}\n{"loss": 2}\n',
        "annotations.json": b'{"images": [' + b"0," * 3_000_000 + b"0]}",
        "mlflow.db": b"SQLite format 3\0",
        "a/._t.json.gz": b"\0\5\26\7",
    }
    put(tmp_path, others | traces | {".git/t.json": packed})
    put(tmp_path, {"capture/capture.json": json.dumps(manifest).encode(), "broken/capture.json": b"{"})
    inputs = Inputs([str(tmp_path), str(tmp_path / "a" / ".." / "renamed")])
    assert set(inputs.traces) == {tmp_path / name for name in (*traces, "capture/lost.json.gz", "broken")}
    assert {path for path, _ in inputs.skipped} == {tmp_path / name for name in (*others, ".git")}
    assert Inputs([str(tmp_path / "config.json")]).traces == [tmp_path / "config.json"]
    assert Inputs([str(tmp_path / "**" / "?.json.gz")]).traces == [tmp_path / "a/t.json.gz"]


@posix
def test_links_pipes_and_brackets_in_a_folder(tmp_path):
    folder = copies(tmp_path / "run[1]", 1)
    (folder / "loop").symlink_to(folder)
    (folder / "gone.json").symlink_to(tmp_path / "nowhere")
    os.mkfifo(folder / "pipe")
    assert Inputs([str(folder)]).traces == [folder / "0.json.gz", folder / "gone.json"]


@pytest.mark.thorough
def test_a_second_run_does_only_what_changed(tmp_path):
    copies(tmp_path, 4)
    put(tmp_path, {"reports/mine.html": b"mine", "late.json": b""})

    def run():
        done = parts.whyidle("batch", ".", "-o", ".", "--jobs", 1, cwd=tmp_path)
        reports = {path: tmp_path / row["report"] for path, row in rows(tmp_path).items() if row["report"]}
        return done, {path: report.stat().st_mtime_ns for path, report in reports.items()}

    done, first = run()
    assert done.returncode == 1 and len(first) == 4
    shutil.copy(parts.SAMPLES / "simulated_healthy.json.gz", tmp_path / "0.json.gz")
    shutil.copy(TINY, tmp_path / "late.json")
    entry = next((tmp_path / store.STATE).glob("1_*"))
    entry.write_text(entry.read_text().replace(f'"{store.RELEASE} ', '"0.0.1 '))
    (tmp_path / "3.json.gz").unlink()
    done, second = run()
    assert done.returncode == 0 and "4 ok (1 unchanged" in done.stdout and "Skipped 1," in done.stdout
    assert [path for path in second if second[path] != first.get(path)] == [
        "0.json.gz",
        "1.json.gz",
        "late.json",
    ]
    assert rows(tmp_path)["0.json.gz"]["verdict"] == "gpu_bound"
    assert (tmp_path / "reports/mine.html").read_bytes() == b"mine"


def test_a_changed_capture_changes_its_traces_stamps(tmp_path):
    trace = copies(tmp_path, 1) / "0.json.gz"
    before = store.stamp(trace)
    put(tmp_path, {"capture.json": b"{}"})
    assert store.stamp(trace) != before


@pytest.mark.parametrize(
    ("files", "arguments", "cause"),
    [
        ({"out/index.html": b"mine"}, [TINY], "not written by whyidle"),
        ({"out": b"mine"}, [TINY], "is a file"),
        ({f"out/{store.STATE}/format": b"2"}, [TINY], "newer whyidle"),
        ({"notes.txt": b"mine"}, [".", "*.json"], "found no traces"),
        ({}, [TINY, "--jobs", 0], "--jobs"),
        ({}, [TINY, "--scheduler", ""], "empty"),
    ],
)
def test_refusals_change_nothing(tmp_path, files, arguments, cause):
    put(tmp_path, files)
    done = parts.whyidle("batch", *arguments, "-o", "out", cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr
    left = {p.relative_to(tmp_path).as_posix(): p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()}
    assert left == files


def workers(process):
    return [child for child in psutil.Process(process.pid).children() if "spawn_main" in str(child.cmdline())]


@posix
def test_a_killed_worker_fails_only_its_own_trace(tmp_path, start):
    batch = start(*parts.WHYIDLE, "batch", copies(tmp_path / "in", 4), "-o", tmp_path / "out", "--jobs", 2)
    until(lambda: workers(batch), batch)[0].kill()
    batch.communicate(timeout=300)
    assert batch.returncode == 1
    [error] = [row["error"] for row in rows(tmp_path / "out").values() if row["status"] != "ok"]
    assert "was killed" in error and len(rows(tmp_path / "out")) == 4
    assert not list((tmp_path / "tmp").iterdir())


@posix
@pytest.mark.parametrize("how", ["Ctrl-C", "kill"])
@pytest.mark.thorough
def test_an_interrupted_run_resumes(tmp_path, start, how):
    out = tmp_path / "out"
    words = ["batch", copies(tmp_path / "in", 5), "-o", out, "--jobs", 1]
    batch = start(*parts.WHYIDLE, *words)
    until(lambda: list(out.glob(f"{store.STATE}/*.json")), batch)
    if how == "kill":
        batch.kill()
    else:
        os.killpg(batch.pid, signal.SIGINT)
    _, stderr = batch.communicate(timeout=300)  # returns once the workers have gone too
    assert "Traceback" not in stderr and not list((tmp_path / "tmp").iterdir())
    if how == "Ctrl-C":
        assert batch.returncode == 130 and list(out.rglob(".*")) == [out / store.STATE]
    kept = len(list(out.glob(f"{store.STATE}/*.json")))
    assert kept < 5 and f"5 ok ({kept} unchanged" in parts.whyidle(*words).stdout


@posix
def test_the_index_and_the_tables(tmp_path, visit):  # noqa: F811
    formula, markup = "=HYPERLINK(1)\x1b[0m", "<img src=x onerror=alert(1)> #?%.json"
    put(tmp_path, {"@bad.json": b"", os.fsdecode(b"\xff.json.gz"): TINY.read_bytes()})
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
    programs.image_training(machine=Machine(gpus=(formula,))).save(tmp_path / "a/t.json")
    programs.image_training(workers=True).save(tmp_path / "b/t.json")
    programs.reinforcement_learning(100 * MS, steps=4).save(tmp_path / markup)
    done = parts.whyidle("batch", "*", "-o", "out", cwd=tmp_path)
    assert done.returncode == 1 and "5 traces: 4 ok, 1 failed" in done.stdout, done.stderr

    found = rows(tmp_path / "out")
    assert found["a/t.json"]["device"] == "'=HYPERLINK(1)\\x1b[0m" and "empty" in found["'@bad.json"]["error"]
    table = pandas.read_parquet(tmp_path / "out/summary.parquet").set_index("path")
    assert table.device["a/t.json"] == formula
    assert (
        table.step_ns["b/t.json"]
        == int(found["b/t.json"]["step_ns"])
        == analyze(tmp_path / "b/t.json").window.step_ns
    )

    page = visit(tmp_path / "out/index.html")
    assert not page.locator("img").count() and "SIMULATED" in page.inner_text(".banner")
    page.click("#traces th:has-text('Wasted')")
    assert page.locator("#traces tbody tr").last.get_attribute("class") == "failed"
    assert page.locator("#traces tbody a").first.inner_text() == "b/t.json"
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for name in ("a/t.json", "b/t.json", markup):
        page.get_by_role("link", name=name, exact=True).click()
        page.wait_for_url("**/reports/*")
        assert page.inner_text("h1") == found[name]["headline"]
        page.go_back()
