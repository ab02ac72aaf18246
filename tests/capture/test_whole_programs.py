"""Unedited programs with a planted fault: the capture must hold the run, its pauses and the line."""

import json
import re
import subprocess
import sys

import pytest

from tests import parts
from tests.capture.runs import (
    PROGRAMS,
    assert_blames,
    description,
    events,
    inside,
    lines_seen,
    named,
    note_codes,
    only_trace,
    part_of,
    report,
    run,
    run_as_plain,
    samples_of,
    script,
)

pytestmark = pytest.mark.slow
PYTHON = sys.executable
TRAINING = PROGRAMS / "training.py"
FAULTS = PROGRAMS / "faults"


def line_of(file, text):
    return next(number for number, line in enumerate(file.read_text().splitlines(), 1) if text in line)


def test_rare_checkpoints_are_pauses_and_a_step_stays_a_step(tmp_path):
    assert run(tmp_path, "--", PYTHON, TRAINING, "checkpoints").stdout == ""
    trace, answer = only_trace(tmp_path), report(tmp_path)
    whole, pause = answer["run"], part_of(answer, "checkpoint")
    assert (trace["step_source"], whole["complete"], whole["steps"]) == ("optimizer", True, 300)
    assert sum(part["ns"] for part in whole["parts"]) == whole["duration_ns"]
    assert pause["count"] == 3 and pause["ns"] > 5e9
    place = [pause["place"][key] for key in ("file", "line", "function", "class_name", "text", "cell")]
    assert place == [
        "training.py",
        line_of(TRAINING, "sleep(2)"),
        "save_checkpoint",
        None,
        "time.sleep(2)",
        None,
    ]
    assert max(trace["unprofiled_step_ns"] + trace["profiled_step_ns"]) < 2e9


@pytest.mark.thorough
def test_a_layer_that_is_checkpointed_in_a_validation_is_no_saved_checkpoint(tmp_path):
    done = run(tmp_path, "--", PYTHON, FAULTS / "checkpointed_layers.py")
    answer = report(tmp_path)
    kinds = [part["kind"] for part in answer["run"]["parts"] if part["part"] == "pause"]
    assert "validation" in kinds and "checkpoint" not in kinds
    assert part_of(answer, "validation")["place"]["function"] in ("validate", "checkpoint")
    assert "Saving checkpoints" not in done.stderr + json.dumps(answer)


@pytest.mark.thorough
def test_the_thread_that_trains_is_sampled_among_hundreds_of_idle_ones(tmp_path):
    run(tmp_path, "--", PYTHON, FAULTS / "many_threads.py")
    answer = report(tmp_path)
    assert part_of(answer, "checkpoint")["place"]["function"] == "save_checkpoint"
    assert answer["findings"][0]["place"]["function"] == "save_checkpoint"


@pytest.mark.thorough
def test_top_level_code_gets_the_lines_that_run(tmp_path):
    assert run(tmp_path, "--", PYTHON, TRAINING, "sleeps").stdout == ""
    first, second, *others = lines_seen(tmp_path)
    assert {first.text, second.text} == {"time.sleep(0.02)", "time.sleep(0.015)"}
    assert not first.in_python_call and not second.in_python_call
    assert {line.frame for line in (second, *others)} == {first.frame}
    assert [name for name, *_ in named(events(tmp_path), "training.py(")] == [first.frame]


@pytest.mark.thorough
def test_slow_batches_count_in_the_true_step(tmp_path):
    assert run(tmp_path, "--", PYTHON, TRAINING, "slow_batches").stdout == ""
    assert max(only_trace(tmp_path)["unprofiled_step_ns"]) >= 70e6
    assert "time.sleep(0.05)" in [line.text for line in lines_seen(tmp_path)[:2]]


@pytest.mark.thorough
def test_many_python_calls_make_no_huge_trace(tmp_path):
    assert run(tmp_path, "--", PYTHON, TRAINING, "python_calls").stdout == ""
    assert (tmp_path / only_trace(tmp_path)["file"]).stat().st_size < 20e6
    assert named(events(tmp_path), "): same")


@pytest.mark.thorough
def test_lightning_with_validation_and_checkpoints(tmp_path):
    folder = tmp_path / "capture"
    run_as_plain(folder, [PYTHON, PROGRAMS / "lightning_fit.py", tmp_path])
    answer = report(folder)
    validation, checkpoint = part_of(answer, "validation"), part_of(answer, "checkpoint")
    assert (validation["count"], validation["place"]["function"]) == (3, "score_slowly")
    assert (checkpoint["count"], checkpoint["place"]["function"]) == (3, "pack_slowly")
    assert [part_of(answer, "steps")["place"][key] for key in ("class_name", "function")] == [
        "Model",
        "augment",
    ]
    assert only_trace(folder)["run"]["steps"] == 300


@pytest.mark.thorough
def test_a_hugging_face_step_holds_all_its_accumulated_batches(tmp_path):
    folder = tmp_path / "capture"
    run_as_plain(folder, [PYTHON, PROGRAMS / "hf_trainer.py", tmp_path], env={"HF_HUB_OFFLINE": 1})
    trace, found = only_trace(folder), events(folder)
    assert (trace["step_source"], trace["run"]["steps"]) == ("optimizer", 60)
    assert min(trace["unprofiled_step_ns"]) >= 80e6
    assert {
        len(named(inside(found, step), "): tokenize_slowly")) for step in named(found, "whyidle.step#")
    } == {4}
    assert "tokenize_slowly" in json.dumps(report(folder)["findings"])


@pytest.mark.parametrize("mode", ["pool", "per_request"])
@pytest.mark.thorough
def test_a_server_on_threads(tmp_path, mode):
    assert run(tmp_path, "--", PYTHON, PROGRAMS / "server.py", mode).stdout == ""
    trace, found = only_trace(tmp_path), events(tmp_path)
    assert (trace["step_source"], trace["all_threads"], trace["run"]["steps"]) == ("module", True, 400)
    assert named(found, "whyidle.step#") and named(found, "aten::addmm") and named(found, "): preprocess")
    answer = report(tmp_path)
    assert part_of(answer, "steps")["place"]["function"] == "preprocess"
    assert answer["window"]["steps"] > len(trace["profiled_step_ns"]) / 2
    assert "preprocess" in [finding["place"]["function"] for finding in answer["findings"]]
    assert "whyidle run" not in json.dumps(answer["findings"])


@pytest.mark.thorough
def test_starting_the_profiler_holds_up_no_request_to_import_torchs_compiler(tmp_path):
    text = """
import sys, torch
before, model = set(sys.modules), torch.nn.Identity()
for _ in range(9):
    model(torch.ones(1))
print({"torch._dynamo", "torch._inductor", "sympy"} & (set(sys.modules) - before))
"""
    run_as_plain(tmp_path / "capture", [PYTHON, script(tmp_path, text)], "--warmup", 0, "--steps", 3)
    assert len(only_trace(tmp_path / "capture")["profiled_step_ns"]) == 3


WAITING_SERVER = """
import concurrent.futures, threading, torch
from whyidle.capture import annotate
model = torch.nn.Linear(2, 2)
def handle():
    with annotate("request"):
        model(torch.ones(2).cumsum(0))
with concurrent.futures.ThreadPoolExecutor(2) as pool:
    for _ in range(100):
        threading.Event().wait(0.04)
        pool.submit(handle)
"""


@pytest.mark.thorough
def test_a_server_that_waits_for_requests_is_not_slow(tmp_path):
    run(tmp_path / "capture", "--", PYTHON, script(tmp_path, WAITING_SERVER))
    answer = report(tmp_path / "capture")
    working = sum(part["ns"] for part in answer["run"]["parts"] if part["part"] == "steps")
    assert part_of(answer, "waiting")["ns"] > working


@pytest.mark.thorough
def test_seconds_records_the_ops_and_ranges_of_worker_threads(tmp_path):
    run(tmp_path / "capture", "--seconds", 100, "--", PYTHON, script(tmp_path, WAITING_SERVER))
    names = [name for name, *_ in events(tmp_path / "capture")]
    assert names.count("aten::cumsum") == names.count("request") == 100


@pytest.mark.thorough
def test_a_window_opens_and_closes_while_the_main_thread_is_blocked(tmp_path):
    text = """
import threading, time, torch
def work():
    while True:
        torch.ones(2).cumsum(0)
        time.sleep(0.01)
worker = threading.Thread(target=work)
worker.start()
worker.join()
"""
    run(tmp_path / "capture", "--delay", 6, "--seconds", 1, "--stop", "--", PYTHON, script(tmp_path, text))
    assert named(events(tmp_path / "capture"), "aten::cumsum")


@pytest.mark.thorough
def test_a_profiler_that_sees_one_thread_says_so(tmp_path):
    program = script(tmp_path, WAITING_SERVER)
    run(tmp_path / "capture", "--seconds", 2, "--", parts.python_with("oldtorch"), program)
    assert "threads_not_recorded" in note_codes(tmp_path / "capture")


SHORT_PYTHON = """
import torch
class Loop:
    def prepare(self):
        total = 0
        for number in range(30_000):
            total += number * number
model = torch.nn.Identity()
for _ in range(1500):
    Loop().prepare()
    model(torch.ones(2) + 1)
"""


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.thorough
def test_short_stretches_of_python_are_seen_between_ops(tmp_path, old):
    """Python would hand its lock to our sampler only inside the ops."""
    python = parts.python_with("oldtorch") if old else PYTHON
    run(tmp_path / "capture", "--", python, script(tmp_path, SHORT_PYTHON))
    stored = samples_of(tmp_path / "capture")
    stacks = (
        stored["stacks"][threads[0][0]] for _, _, row, threads, _ in stored["samples"] if row and threads
    )
    innermost = [stored["functions"][stack[-1][0]] for stack in stacks]
    seen = [function for function in innermost if function["name"].endswith("prepare")]
    # On a quiet machine it is most of them. With no remedy, it is none.
    assert len(seen) > len(innermost) / 20 and seen[0]["class"] == (None if old else "Loop")


@pytest.mark.thorough
def test_no_source_keeps_the_lines_but_not_their_text(tmp_path):
    folder = tmp_path / "capture"
    run(folder, "--no-source", "--", PYTHON, script(tmp_path, SHORT_PYTHON))
    busiest = lines_seen(folder, "prepare")[0]
    assert busiest.number in (6, 7) and busiest.text is None
    assert not re.search(r"\bnumber\b", json.dumps([description(folder), samples_of(folder)]))


@pytest.mark.parametrize("in_jupyter", [False, True])
@pytest.mark.thorough
def test_in_a_notebook_the_cell_is_named(tmp_path, in_jupyter):
    text = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
if {in_jupyter}:  # its kernel names a cell's file by the content
    shell.compile.get_code_name = lambda code, *_: f"/tmp/ipykernel_1/{{abs(hash(code))}}.py"
shell.run_cell("import time, torch; from whyidle.capture import profile, step", store_history=True)
shell.run_cell("def load():\\n    time.sleep(0.05)", store_history=True)
shell.run_cell("with profile('capture'):\\n    for _ in range(20): step(); load()", store_history=True)
"""
    env = {"IPYTHONDIR": str(tmp_path)}
    subprocess.run([PYTHON, script(tmp_path, text)], cwd=tmp_path, env=env, check=True)
    load = lines_seen(tmp_path / "capture", "load")[0]
    assert (load.cell, load.number, load.text) == (2, 2, "time.sleep(0.05)")
    assert named(events(tmp_path / "capture"), load.frame)


@pytest.mark.thorough
def test_a_cupy_program_goes_to_nsys_or_is_told_to(tmp_path):
    script(tmp_path, "import time\ndef add(): time.sleep(0.01)", "cupy.py")  # only its name matters here
    program = script(tmp_path, "import cupy\ndef simulate(): cupy.add()\nfor _ in range(100): simulate()")
    done = run(tmp_path / "with", "--nsys", parts.nsys(), "--", PYTHON, program)
    assert "uses cupy" in done.stderr and description(tmp_path / "with")["engine"] == "nsys"
    done = run(tmp_path / "without", "--nsys", "no-such-nsys", "--", PYTHON, program)
    assert "--engine nsys" in done.stderr and "needs_nsys" in note_codes(tmp_path / "without")
    assert_blames(tmp_path / "without", "host_code")


@pytest.mark.thorough
def test_a_pause_in_one_call_that_holds_pythons_lock_gets_its_line(tmp_path):
    text = """
import ctypes, time, torch
def save_checkpoint():
    ctypes.PyDLL(None).usleep(500_000)
model = torch.nn.Identity()
for step in range(1, 201):
    time.sleep(0.005)
    model(torch.ones(1))
    if step % 20 == 0:
        save_checkpoint()
"""
    run(tmp_path / "capture", "--", PYTHON, script(tmp_path, text))
    pause = part_of(report(tmp_path / "capture"), "checkpoint")
    assert pause["count"] >= 7 and pause["place"]["line"] == 4
