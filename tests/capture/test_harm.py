"""Programs that a recorder could break: each must run as it does by itself."""

import json
import os
import subprocess
import sys

import pytest

from tests.capture.runs import (
    PROGRAMS,
    TRAIN,
    description,
    events,
    inside,
    lines_seen,
    named,
    note_codes,
    only_trace,
    run,
    run_as_plain,
    script,
)
from whyidle.capture.folder import files
from whyidle.capture.launcher import launch
from whyidle.capture.options import Options

PYTHON = sys.executable
slow = pytest.mark.slow
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
FIVE_AT_ONCE = ("--warmup", 0, "--steps", 5)


@slow
@pytest.mark.parametrize("options", [(), FIVE_AT_ONCE], ids=["default", "at_once"])
@pytest.mark.thorough
def test_a_compiled_optimizer(tmp_path, options):
    assert run(tmp_path, *options, "--", PYTHON, PROGRAMS / "compiled_optimizer.py").stdout == "finished\n"
    trace = only_trace(tmp_path)
    assert (trace["step_source"], trace["run"]["steps"]) == ("optimizer", 30)
    assert "time.sleep(0.012)" in [line.text for line in lines_seen(tmp_path)]
    assert not options or len(named(events(tmp_path), "whyidle.step#")) == 5


COMPILED = """
import time, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
optimizer = torch.optim.Adam(model.parameters())
def load():
    time.sleep(0.005)
    return torch.ones(4)
def train(batch):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
def infer(batch):
    with torch.no_grad():
        return model(batch) + 1
{setup}
for _ in range(40):
    work(load())
print(model[1].bias.item(), torch._dynamo.utils.counters["stats"]["unique_graphs"])
"""


@slow
@pytest.mark.parametrize(
    ("setup", "source"),
    [
        ("work = torch.compile(train, backend='eager')", "optimizer"),
        ("optimizer.step = torch.compile(optimizer.step, backend='eager'); work = train", "optimizer"),
        ("model.compile(backend='eager'); work = train", "optimizer"),
        ("work = torch.compile(infer, backend='eager', fullgraph=True)", "module"),
    ],
    ids=["whole_step", "step_method", "in_place", "inference"],
)
@pytest.mark.thorough
def test_compiled_code_makes_the_same_graphs_and_its_calls_are_the_steps(tmp_path, setup, source):
    folder, text = tmp_path / "capture", COMPILED.format(setup=setup)
    if source == "module":
        text = text.replace("optimizer = ", "# ")
    run_as_plain(folder, [PYTHON, script(tmp_path, text)], *FIVE_AT_ONCE)
    found = events(folder)
    assert (only_trace(folder)["step_source"], only_trace(folder)["run"]["steps"]) == (source, 40)
    assert [len(named(inside(found, step), "): load")) for step in named(found, "whyidle.step#")] == [1] * 5


@slow
@pytest.mark.thorough
def test_a_compiled_function_that_makes_its_own_optimizer_and_loader(tmp_path):
    text = """
import warnings, torch
model = torch.nn.Linear(1, 1)
@torch.compile(backend="eager")
def epoch():
    optimizer = torch.optim.SGD(list(model.parameters()), lr=0.1)
    for batch in torch.utils.data.DataLoader(torch.ones(3, 1)):
        model(batch).sum().backward()
        optimizer.step()
with warnings.catch_warnings(record=True) as warned:
    for _ in range(8):
        epoch()
print(torch._dynamo.utils.counters["stats"]["unique_graphs"], [str(each.message) for each in warned])
"""
    run_as_plain(tmp_path / "capture", [PYTHON, script(tmp_path, text)], *FIVE_AT_ONCE)


@slow
def test_a_fault_on_our_thread_leaves_no_profiler_running(tmp_path):
    text = """
import time, torch
from whyidle.capture.in_process import observer
model = torch.nn.Identity()
for turn in range(20):
    if turn == 3:
        observer.RunLog.add_sample = None
    time.sleep(0.05)
    model(torch.ones(1))
print(torch.autograd._profiler_enabled())
"""
    done = run(tmp_path / "capture", "--warmup", 0, "--steps", 1000, "--", PYTHON, script(tmp_path, text))
    assert done.stdout == "False\n" and "went on without it: TypeError" in done.stderr


@slow
@pytest.mark.thorough
def test_a_window_opens_and_closes_outside_a_compiled_call(tmp_path):
    text = COMPILED.format(setup="work = torch.compile(train, backend='eager')").replace(
        "range(40)", "range(10**6)"
    )
    run(tmp_path / "capture", "--delay", 8, "--seconds", 1, "--stop", "--", PYTHON, script(tmp_path, text))
    assert only_trace(tmp_path / "capture")["step_source"] == "time"


@slow
@pytest.mark.thorough
def test_an_optimizer_that_steps_inside_the_backward_pass(tmp_path):
    text = """
import torch
weight = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
weight.register_post_accumulate_grad_hook(lambda _: optimizer.step())
for _ in range(20):
    weight.sum().backward()
print(weight.tolist(), torch.autograd._profiler_enabled())
"""
    done = run_as_plain(tmp_path / "capture", [PYTHON, script(tmp_path, text)], *FIVE_AT_ONCE)
    assert "failed" not in done.stderr


@slow
@posix
@pytest.mark.parametrize("options", [(), FIVE_AT_ONCE], ids=["default", "at_once"])
@pytest.mark.thorough
def test_cprofile_and_a_signal_handler_from_c(tmp_path, options):
    done = run(tmp_path, *options, "--", PYTHON, PROGRAMS / "own_tools.py")
    assert done.stdout == "calls counted: 60\nsurvived SIGTERM\n"
    assert "time.sleep(0.012)" in [line.text for line in lines_seen(tmp_path)]
    assert not options or note_codes(tmp_path) == ["python_profiler"]


@slow
@posix
def test_tools_that_start_in_the_midst_of_the_recording(tmp_path):
    text = """
import cProfile, faulthandler, os, pstats, signal, torch
def mark(): pass
model, profile = torch.nn.Identity(), cProfile.Profile()
for number in range(20):
    if number == 3:
        faulthandler.register(signal.SIGTERM)
        profile.enable()
    mark()
    model(torch.ones(1))
profile.disable()
os.kill(os.getpid(), signal.SIGTERM)
print([row[0] for key, row in pstats.Stats(profile).stats.items() if key[2] == "mark"])
"""
    assert run(tmp_path / "capture", *FIVE_AT_ONCE, "--", PYTHON, script(tmp_path, text)).stdout == "[17]\n"
    assert "python_profiler" in note_codes(tmp_path / "capture")


@slow
@pytest.mark.thorough
def test_coverage_measures_the_same_lines_and_none_of_ours(tmp_path):
    def measured():
        subprocess.run([PYTHON, "-m", "coverage", "json", "-q"], cwd=tmp_path, check=True)
        found = json.loads((tmp_path / "coverage.json").read_text())["files"]
        return {name: each["executed_lines"] for name, each in found.items()}

    program = [PYTHON, "-m", "coverage", "run", "--omit=*/site-packages/*,*_remote_module*", TRAIN]
    subprocess.run(program, cwd=tmp_path, check=True)
    plain = measured()
    run(tmp_path / "capture", *FIVE_AT_ONCE, "--", *program, cwd=tmp_path)
    assert measured() == plain
    assert named(events(tmp_path / "capture"), "): prepare_batch")


@slow
@pytest.mark.thorough
def test_at_a_debuggers_prompt_whyidle_stands_aside(tmp_path):
    text = """
import time, torch
model = torch.nn.Identity()
model(torch.ones(1))
breakpoint()
for number in range(200):
    time.sleep(0.01)
    model(torch.ones(1))
"""
    typed = "time.sleep(2)\nnext\nnext\np number\ncontinue\n"
    run_as_plain(tmp_path / "capture", [PYTHON, script(tmp_path, text)], input=typed)
    assert set(note_codes(tmp_path / "capture")) == {"debugger", "sampled"}


HOOKS = """
import os, signal, sys, threading, torch
class Model(torch.nn.Sequential): pass
class Descent(torch.optim.SGD): pass
model = Model(torch.nn.Linear(2, 2))
optimizer = Descent(model.parameters(), lr=0.1) if sys.argv[1] == "train" else None
schedule = optimizer and torch.optim.lr_scheduler.StepLR(optimizer, 5)
for _ in range(20):
    model(torch.ones(2)).sum().backward()
    optimizer and optimizer.step()
def is_ours(hook):
    "By the module that it is written in, since a folder of any name may hold the program or torch."
    module = getattr(hook, "__globals__", {}).get("__name__") or type(hook).__module__
    return module.startswith("whyidle.")
hooks = {
    "modules": torch.nn.Module._call_impl, "step": torch.profiler.record_function.__exit__,
    "loader": torch.utils.data.DataLoader._get_iterator, "profiler": torch.autograd.profiler.profile.__init__,
    "exit": os._exit, "signal": signal.getsignal(signal.SIGTERM), "import": sys.meta_path[0].find_spec,
    "interrupt": signal.getsignal(signal.SIGINT), "torchs_loader": torch.__loader__.exec_module,
}
for own in filter(None, (Model, Descent, torch.optim.SGD, model, optimizer)):
    hooks.update({f"{own}.{name}": value for name, value in vars(own).items()})
print(*[name for name, hook in hooks.items() if is_ours(hook)], sys.getprofile(), threading.active_count())
"""


@slow
def test_after_the_recording_only_the_step_is_hooked(tmp_path):
    program = ["--", PYTHON, script(tmp_path, HOOKS)]
    assert run(tmp_path / "train", *FIVE_AT_ONCE, *program, "train").stdout == "step None 1\n"
    # Training may still begin.
    left = run(tmp_path / "infer", *FIVE_AT_ONCE, *program, "infer").stdout
    assert left == "modules step loader profiler exit import None 1\n"


def test_a_file_that_a_reader_holds_open_is_replaced_a_moment_later(tmp_path, monkeypatch):
    """As on Windows."""
    refusals, replace = [PermissionError] * 3, os.replace

    def refuse_at_first(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", refuse_at_first)
    files.write_json(tmp_path / "status.json", [1])
    assert (tmp_path / "status.json").read_text() == "[1]\n"


@slow
@posix
def test_without_signals_stop_still_lets_the_program_end_by_itself(tmp_path, monkeypatch, capfd):
    """As on Windows, where the launcher has nothing to send but a kill."""
    text = """
import signal, sys, time, torch
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved my work")))
while True:
    time.sleep(0.01)
    torch.nn.functional.relu(torch.ones(1))
"""
    monkeypatch.setattr(launch, "WINDOWS", True)
    monkeypatch.setattr(launch.Program, "send", lambda *_: None)
    (tmp_path / "capture").mkdir()
    command = [PYTHON, str(script(tmp_path, text))]
    assert launch.record(command, tmp_path / "capture", Options(seconds=0.5, stop=True)) == 0
    assert capfd.readouterr().out == "saved my work\n"
    assert description(tmp_path / "capture")["traces"][0]["run"]["complete"]
