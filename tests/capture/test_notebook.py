"""whyidle in a real Jupyter kernel, which has no ipywidgets."""

import importlib.util
import json

import pytest

from tests import parts
from tests.capture.runs import description, environment, events, named

pytestmark = pytest.mark.slow
jupyter = pytest.importorskip("jupyter_client.manager")

SET_UP = """
import time, torch
from whyidle.analyze import analyze
from whyidle.capture import profile, step
model = torch.nn.Linear(4, 4)
%load_ext whyidle.cli
"""
CELL = """

def fetch():
    time.sleep(0.05)

for number in range(8):
    step()
    fetch()
    model(torch.ones(4))
"""


class Notebook:
    def __init__(self, client, folder):
        self._client, self.folder = client, folder

    def run(self, cell, error=None):
        """Returns what the cell shows, by its MIME type."""
        shown = {}
        reply = self._client.execute_interactive(
            cell, timeout=600, output_hook=lambda message: shown.update(message["content"].get("data", {}))
        )["content"]
        assert reply.get("ename") == error, reply
        self.number, self.error = reply["execution_count"], reply.get("evalue")
        return shown

    def value(self, expression):
        return json.loads(self.run(f"import json; json.dumps({expression})")["text/plain"].strip("'"))


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    assert importlib.util.find_spec("ipywidgets") is None, "these tests are about a kernel without it"
    folder = tmp_path_factory.mktemp("notebook")
    env = environment(IPYTHONDIR=folder / ".ipython")
    manager, client = jupyter.start_new_kernel(600, "python3", cwd=str(folder), env=env)
    book = Notebook(client, folder)
    book.run(SET_UP)
    yield book
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_report_shows_its_summary_and_its_page(notebook):
    shown = notebook.run(f"analyze({str(parts.SAMPLES / 'simulated_input_bound.json.gz')!r})")
    assert "Verdict: " in shown["text/plain"] and "<iframe" in shown["text/html"]


def test_the_magic_names_the_cell_and_its_line_each_time(notebook):
    for _ in range(2):
        shown = notebook.run("%%whyidle" + CELL)
        assert f"cell {notebook.number}, line 4, in fetch: time.sleep(0.05)" in notebook.value(
            "_.findings[0].where"
        )
        assert "<iframe" in shown["text/html"]
    assert notebook.value("number") == 7


def test_the_magic_advises_no_command_that_a_cell_cannot_run(notebook):
    shown = notebook.run("%%whyidle" + CELL.replace("time.sleep(0.05)", "import gc; gc.collect()"))
    assert "gc.collect()" in shown["text/plain"]
    assert not any(command in text for text in shown.values() for command in ("whyidle try", "whyidle run"))


def test_the_magic_records_none_of_the_cells_first_imports(notebook):
    (notebook.folder / "slow_to_import.py").write_text("import time; time.sleep(0.1)")
    notebook.run("%%whyidle -o imported\nimport slow_to_import\nmodel(torch.ones(4))")
    traced = events(notebook.folder / "imported")
    assert named(traced, "aten::linear") and not named(traced, "slow_to_import")
    assert notebook.value("slow_to_import.__name__") == "slow_to_import"


def test_the_magic_lets_the_cells_own_error_through(notebook):
    notebook.run("%%whyidle -o failed\nmodel(torch.ones(4))\n1 / 0", error="ZeroDivisionError")
    assert description(notebook.folder / "failed")["traces"]


def test_the_magic_explains_a_wrong_option_and_runs_nothing(notebook):
    notebook.run("%%whyidle --stepp 3\nran = True", error="UsageError")
    assert "--step-time TIME" in notebook.error and not notebook.value("'ran' in globals()")


def test_a_profile_cell_can_run_again_and_loses_no_capture(notebook):
    cell = "with profile('again'):\n    for _ in range({}):\n        step()\n        model(torch.ones(4))"
    for calls in (3, 4, 5):
        notebook.run(cell.format(calls))
    steps = [
        len(description(notebook.folder / name)["traces"][0]["profiled_step_ns"])
        for name in ("again.1", "again.2", "again")
    ]
    assert steps == [2, 3, 4]

    (notebook.folder / "again" / "notes.txt").write_text("mine")
    notebook.run(cell.format(3), error="CaptureError")
    assert (notebook.folder / "again" / "notes.txt").exists()
