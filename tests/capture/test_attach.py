"""`whyidle attach`, with the real py-spy on real processes."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests import parts
from tests.capture.runs import description, environment, note_codes, script, wait_for
from whyidle.analyze import analyze
from whyidle.capture.attach import py_spy
from whyidle.capture.errors import CaptureError

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="they use Linux's prctl")]

# Each program lets any process of its user read it, says when it is under way, and runs until it is told.
PRELUDE = """
import ctypes, json, os, sys, time
def allow(*_): ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)
def goes_on():
    open("ready", "w").close()
    return not os.path.exists("stop")
allow()
"""
WORKERS = """
import torch
TEXT = json.dumps({str(n): [n % 7, n % 3] for n in range(8000)})
def read_labels():
    return json.loads(TEXT)
class Samples(torch.utils.data.Dataset):
    def __len__(self): return 10**6
    def __getitem__(self, index): return torch.ones(4) + read_labels()["1"][0]
for batch in torch.utils.data.DataLoader(Samples(), batch_size=16, num_workers=2, worker_init_fn=allow):
    if not goes_on(): break
print(batch.sum().item())
sys.exit(3)
"""
SLEEPS = """
def fetch():
    time.sleep(0.02 + 0 * len(dict(token="hunter2")))
def compute():
    time.sleep(0.01)
while goes_on():
    fetch()
    compute()
"""
SMI = """#!/bin/sh
case $1 in
  --query-compute-apps=*) echo "$JOB, 500, GPU-bb"; echo "4343, 70000, GPU-aa" ;;
  *=index,uuid,driver_version,name) echo "0, GPU-aa, 550.1, Simulated"; echo "1, GPU-bb, 550.1, Simulated" ;;
  *=index,*) exit 2 ;;
  *) echo "GPU-aa, 0, 100, 70000, 80000, 2100, 2100, Simulated"
     echo "GPU-bb, 1, $USE, 500, 80000, 2100, 2100, Simulated" ;;
esac
"""


@contextlib.contextmanager
def running(folder, text, shell="exec {}", **env):
    command = shell.format(f"{sys.executable} {script(folder, PRELUDE + text)}")
    with subprocess.Popen(
        command, shell=True, cwd=folder, stdout=subprocess.PIPE, env=environment(**env)
    ) as job:
        try:
            wait_for((folder / "ready").exists)
            yield job
        finally:
            (folder / "stop").touch()
            job.output = job.communicate()[0]


def attach(folder, pid, *words, code=0, **env):
    done = parts.whyidle(
        "attach", pid, "-o", folder / "capture", "--seconds", 2, *words, env=environment(**env)
    )
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    assert (folder / "capture").exists() == (code == 0)
    return done


def test_it_names_the_line_in_a_worker_and_the_job_ends_as_it_does_alone(tmp_path):
    with running(tmp_path, WORKERS, shell="{}; exit $?") as job:  # the id is the shell's
        done = attach(tmp_path, job.pid)
    assert (job.returncode, job.output) == (3, b"128.0\n")
    assert "read_labels" in done.stdout and "It saw no kernels" in done.stderr
    report = analyze(tmp_path / "capture")
    first = report.findings[0]
    assert (first.id, first.place.file, first.place.function) == ("input", "program.py", "read_labels")
    assert first.place.text == "return json.loads(TEXT)" and report.window.steps is None
    page = (tmp_path / "capture" / "report.html").read_text(encoding="utf-8")
    assert "read_labels" in page and "profiled run" not in page and "never have been moved" not in page


def test_it_stores_the_jobs_settings_and_no_secret(tmp_path):
    with running(
        tmp_path, SLEEPS, shell="exec {} --password hunter2", OMP_NUM_THREADS=7, KEY="hunter2"
    ) as job:
        attach(tmp_path, job.pid, MKL_NUM_THREADS=5)
    machine = description(tmp_path / "capture")["machine"]
    assert machine["env.OMP_NUM_THREADS"] == "7" and "env.MKL_NUM_THREADS" not in machine
    report = analyze(tmp_path / "capture")
    assert report.findings[0].place.function == "fetch" and 'token="***"' in report.findings[0].where
    assert subprocess.run("zcat -f * | grep -q hunter2", shell=True, cwd=tmp_path / "capture").returncode == 1


@pytest.mark.parametrize("use", [80, 99])
def test_no_gain_is_promised_beyond_the_gpus_idle_time(tmp_path, use):
    script(tmp_path, SMI, "nvidia-smi").chmod(0o755)
    with running(tmp_path, SLEEPS) as job:
        attach(tmp_path, job.pid, PATH=f"{tmp_path}:{os.environ['PATH']}", JOB=job.pid, USE=use)
    report = analyze(tmp_path / "capture")
    assert f"in use {use}% of the time" in report.verdict.headline
    assert max(row.share for row in report.what_if) <= 1.001 - use / 100
    assert max((each.share for each in report.findings), default=0) == (0.2 if use == 80 else 0)


def test_another_processs_use_of_the_gpu_is_not_the_jobs(tmp_path):
    script(tmp_path, SMI, "nvidia-smi").chmod(0o755)
    with running(tmp_path, SLEEPS) as job:
        attach(tmp_path, job.pid, PATH=f"{tmp_path}:{os.environ['PATH']}", JOB=4444, USE=99)
    report = analyze(tmp_path / "capture")
    assert "in use" not in report.verdict.headline and "99%" not in " ".join(report.verdict.notes)
    assert report.findings[0].place.function == "fetch" and report.findings[0].share > 0.5


@pytest.mark.parametrize(("function", "found"), [("serve", "waiting_for_work"), ("train", "host_code")])
def test_a_wait_for_something_outside_is_slowness_only_in_training(tmp_path, function, found):
    text = (
        f"import threading\ndef {function}():\n  while goes_on(): threading.Event().wait(0.3)\n{function}()"
    )
    with running(tmp_path, text) as job:
        attach(tmp_path, job.pid)
    first = analyze(tmp_path / "capture").findings[0]
    assert (first.id, first.place.function) == (found, function) and "cheaper" not in first.fix


def test_a_line_that_waits_for_the_gpu_gets_no_gain(tmp_path):
    script(tmp_path, SMI, "nvidia-smi").chmod(0o755)
    # Like a tensor's, this `item` has no Python frame.
    text = "from types import SimpleNamespace\nloss = SimpleNamespace(item=time.sleep)\n"
    text += SLEEPS.replace("time.sleep(0.02", "loss.item(0.02")
    with running(tmp_path, text) as job:
        attach(tmp_path, job.pid, PATH=f"{tmp_path}:{os.environ['PATH']}", JOB=job.pid, USE=20)
    gains = {each.place.function: each.saving_ns for each in analyze(tmp_path / "capture").findings}
    assert gains["fetch"] == 0 < gains["compute"]


def test_the_text_of_a_file_that_was_edited_since_is_not_shown(tmp_path):
    with running(tmp_path, SLEEPS) as job:
        edited = script(tmp_path, "another_line()\n" * 30)
        os.utime(edited, (edited.stat().st_mtime + 5,) * 2)
        attach(tmp_path, job.pid)
    place = analyze(tmp_path / "capture").findings[0].place
    assert (place.function, place.line, place.text) == ("fetch", 10, None)
    assert "source_edited" in note_codes(tmp_path / "capture")


def test_of_several_ranks_it_takes_one_and_names_the_others(tmp_path):
    model = tmp_path / "site-packages/torch/nn"  # a stand-in, which is quick to import
    model.mkdir(parents=True)
    script(model, "import time\ndef forward(): time.sleep(0.01)", "layers.py")
    text = f"sys.path.append({str(model)!r})\nimport layers\nopen(f'{{os.getpid()}}.pid', 'w')\n"
    text += "while goes_on(): layers.forward()"
    with running(tmp_path, text, shell="{0} & {0}; wait") as job:
        wait_for(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        done = attach(tmp_path, job.pid)
    first, second = sorted(int(file.stem) for file in tmp_path.glob("*.pid"))
    assert f"about process {first}, and not about {second}" in done.stderr
    # Samples cannot show that the model's own time could be saved.
    assert not any(each.saving_ns for each in analyze(tmp_path / "capture").findings)


@pytest.mark.parametrize("ended_by", ["the job", "Ctrl-C"])
def test_an_early_end_keeps_what_was_sampled(tmp_path, ended_by):
    # nvidia-smi is asked five times a second at most, so its calls count the time that has been sampled.
    script(tmp_path, SMI.replace("case", f"echo >> {tmp_path}/calls; case", 1), "nvidia-smi").chmod(0o755)
    (calls := tmp_path / "calls").touch()
    with running(tmp_path, SLEEPS) as job:
        command = [*parts.WHYIDLE, "attach", str(job.pid), "-o", "capture", "--seconds", "100"]
        env = environment(PATH=f"{tmp_path}:{os.environ['PATH']}", JOB=job.pid, USE=1)
        with subprocess.Popen(command, cwd=tmp_path, env=env) as attached:
            wait_for(lambda: calls.stat().st_size > 22)
            attached.send_signal(signal.SIGINT) if ended_by == "Ctrl-C" else (tmp_path / "stop").touch()
        assert attached.returncode == 0 and (job.poll() is None) == (ended_by == "Ctrl-C")
    assert 10**9 < analyze(tmp_path / "capture").window.duration_ns < 90 * 10**9


def test_a_process_that_is_not_python_or_is_gone_is_explained(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        said = attach(tmp_path, other.pid, code=2).stderr
    assert "is not Python" in said or "sudo" in said  # where only root may even look
    assert "there is no process" in attach(tmp_path, other.pid, code=2).stderr


def test_missing_rights_are_explained(tmp_path):
    """Root may read any process, unless it gives up that right."""
    without = [parts.need(shutil.which("setpriv"), "setpriv"), "--bounding-set=-sys_ptrace"] * (
        os.getuid() == 0
    )
    with running(tmp_path, "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # not dumpable\n" + SLEEPS) as job:
        done = subprocess.run(
            [*without, *parts.WHYIDLE, "attach", str(job.pid)], capture_output=True, cwd=tmp_path
        )
    assert (
        done.returncode == 2
        and f"whyidle attach {job.pid}".encode() in done.stderr
        and b"sudo" in done.stderr
    )


def test_a_missing_py_spy_is_explained(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(CaptureError, match="pip install py-spy"):
        py_spy.locate()


def events(*changes):
    """Each change is a time, a process, and what happens: `+name` begins a frame, and `-` ends one."""
    found = []
    for ts, pid, steps in changes:
        for step in steps.split():
            name = f'process {step[1:]}:"python"' if step[1:].isdigit() else step[1:]
            file = "" if step[1:].isdigit() else "a.py"
            phase = "B" if step[0] == "+" else "E"
            found.append(
                {
                    "args": {"filename": file, "line": 1},
                    "name": name,
                    "ph": phase,
                    "pid": pid,
                    "tid": 7,
                    "ts": ts,
                }
            )
    return json.dumps(found).encode()


@pytest.mark.parametrize(
    "document",
    [
        events((1, 1, "+1 +wait"), (2, 2, "- +2 +load"), (3, 1, "- - +train"), (9, 1, "- -")),
        events((1, 1, "+1 +wait"), (2, 2, "+1 +2 +load"), (3, 1, "- +train"), (9, 1, "- -"), (9, 2, "- - -")),
    ],
    ids=["by thread id, as py-spy 0.4 writes", "by process and thread id"],
)
def test_a_forked_worker_is_told_from_its_parent(document):
    parent, worker = py_spy.read(document, lambda pid: {7} if pid == 1 else set())
    seen = [[(ns, stack[-1].function) for ns, stack in each.stacks] for each in (parent, worker)]
    assert seen == [[(1000, "wait"), (3000, "train")], [(2000, "load")]]
    assert (parent.ancestors, parent.end_ns, worker.ancestors, worker.end_ns) == ([], 9000, [1], 2000)
