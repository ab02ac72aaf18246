"""The annotation API, under each way of recording."""

import copy
import pickle
import subprocess
import sys
import threading

import pytest

from tests import parts
from tests.capture.runs import PROGRAMS, events, inside, named, only_trace, run, script
from whyidle.capture import annotate, annotate_modules, profile, step
from whyidle.capture.errors import CaptureError

ANNOTATED = PROGRAMS / "annotated.py"


def assert_nested(found, steps):
    """Each step holds one turn of annotated.py, each range inside the one that it was written in."""
    marks = named(found, "whyidle.step")
    assert len(marks) == steps
    for mark in marks:
        held = inside(found, mark)
        (load,) = named(held, "whyidle.input: load")
        (compute,) = (event for event in held if event[0] == "compute")
        (whole,) = (event for event in inside(held, compute) if event[0] == "nn.Module: Sequential")
        layers = [name for name, *_ in inside(held, whole) if name in ("nn.Module: 0", "nn.Module: 1")]
        assert layers == ["nn.Module: 0", "nn.Module: 1"]
        assert load[2] <= compute[1]
    for turn in (event for event in found if event[0] == "turn" and event[1] < marks[-1][1]):
        assert len(named(inside(found, turn), "whyidle.input: load")) == 1


def test_importing_loads_nothing_heavy():
    heavy = "{'duckdb', 'pandas', 'matplotlib', 'numpy', 'torch', 'nvtx', 'click'}"
    code = f"import sys, whyidle.capture; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_off_it_only_passes_values_and_errors_through():
    @annotate("double")
    def double(value):
        """Twice."""
        return 2 * value

    step()
    assert (double(2), double.__name__, double.__doc__) == (4, "double", "Twice.")
    with pytest.raises(KeyError), annotate("fails"):
        raise KeyError
    with pytest.raises(TypeError, match="needs a name"):
        annotate(double)
    with pytest.raises(TypeError, match="torch module or a Keras model"):
        annotate_modules("model")


@pytest.mark.slow
@pytest.mark.parametrize("old", [False, True])
@pytest.mark.thorough(after=1)
def test_marks_choose_the_steps_under_run(tmp_path, old):
    run(
        tmp_path,
        "--warmup",
        0,
        "--steps",
        3,
        "--",
        parts.python_with("oldtorch") if old else sys.executable,
        ANNOTATED,
    )
    assert only_trace(tmp_path)["step_source"] == "marks"
    assert_nested(events(tmp_path), 3)


@pytest.mark.slow
@pytest.mark.thorough
def test_the_same_code_under_nsys(tmp_path):
    run(tmp_path, "--engine", "nsys", "--nsys", parts.nsys(), "--steps", 3, "--", sys.executable, ANNOTATED)
    assert_nested(events(tmp_path), 3)


@pytest.mark.slow
def test_profile_records_its_block(tmp_path):
    done = subprocess.run([sys.executable, ANNOTATED, tmp_path], capture_output=True, text=True, check=True)
    assert f"whyidle report {tmp_path}" in done.stderr
    assert_nested(events(tmp_path), 49)


@pytest.mark.slow
@pytest.mark.thorough
def test_under_run_the_block_goes_to_the_commands_folder(tmp_path):
    run(tmp_path / "run", "--", sys.executable, ANNOTATED, tmp_path / "own")
    assert_nested(events(tmp_path / "run"), 49)
    assert not (tmp_path / "own").exists()


@pytest.mark.slow
def test_profile_again_and_again_as_in_a_notebook(tmp_path):
    import torch

    with pytest.raises(KeyError), profile(tmp_path / "failed"), annotate('étape "un"'):
        torch.ones(1)
        raise KeyError
    assert named(events(tmp_path / "failed"), "étape 'un'")
    with profile(tmp_path / "second", stacks=False) as folder:
        with pytest.raises(CaptureError, match="already recording"), profile(tmp_path / "nested"):
            pass
        torch.zeros(1)
    assert named(events(folder), "aten::zeros")
    with pytest.raises(CaptureError, match="not empty"), profile(folder):
        pass


@pytest.mark.slow
@pytest.mark.thorough
def test_a_second_block_under_run_gets_a_folder_of_its_own(tmp_path):
    text = """
import torch
from whyidle.capture import profile
with profile("first"): torch.ones(1)
with profile("second") as folder: torch.zeros(1)
print(folder.name)
"""
    done = run(tmp_path / "run", "--", sys.executable, script(tmp_path, text), cwd=tmp_path)
    assert done.stdout == "second\n" and "this one goes to" in done.stderr
    assert named(events(tmp_path / "run"), "aten::ones") and named(events(tmp_path / "second"), "aten::zeros")


@pytest.mark.slow
def test_ranges_reach_a_profiler_of_all_threads():
    import torch

    config = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
    with torch.profiler.profile(experimental_config=config) as own:
        worker = threading.Thread(target=annotate("worker")(lambda: torch.ones(1)))
        with annotate("main"):
            worker.start()
            worker.join()
    assert {"main", "worker"} <= {event.name for event in own.events()}


@pytest.mark.slow
def test_ranges_reach_a_profiler_of_the_users_own():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    remove = annotate_modules(model)
    copied = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    reused = annotate("reused")
    with torch.profiler.profile() as own:
        step()
        with reused:
            batch = torch.ones(2)
            with reused:
                model(batch)
        copied(torch.ones(2))
        remove()
        model(torch.ones(2))
        step()
    step()
    names = [event.name for event in own.events()]
    assert (names.count("reused"), names.count("nn.Module: 0"), names.count("aten::linear")) == (2, 2, 3)
    assert "whyidle.step" in names


@pytest.mark.slow
def test_names_outside_ascii_survive_functions_that_are_freed_while_recording(tmp_path):
    import torch

    with profile(tmp_path), annotate("étape"):
        for number in range(300):
            exec(compile(f"def f{number}(): pass\nf{number}()", f"{'made_up_' * 5}{number}.py", "exec"), {})
        torch.ones(1)
    assert named(events(tmp_path), "étape")
