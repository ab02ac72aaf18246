"""`whyidle report` and `whyidle sql`, and the files that they read and write."""

import dataclasses
import gzip
import json
import os
import shutil
import subprocess
import sys

import duckdb
import pandas
import pytest

from tests.chrome import call, event, kernel, loop, write
from tests.parts import ROOT, SAMPLES, whyidle
from whyidle.analyze import Trace, TraceError, analyze
from whyidle.analyze.trace import TABLES

pytestmark = pytest.mark.slow
SAMPLE = SAMPLES / "simulated_input_bound.json.gz"
STORED = ROOT / "tests" / "stored"


def capture(folder, **recording):
    manifest = {"format": "whyidle-capture", "version": 1, "traces": [{"file": "trace.json", **recording}]}
    (folder / "capture.json").write_text(json.dumps(manifest))
    return folder


def test_report_prints_a_summary_and_writes_html_here(tmp_path):
    done = whyidle("report", SAMPLE, cwd=tmp_path)
    assert (done.returncode, os.listdir(tmp_path)) == (0, ["simulated_input_bound.whyidle.html"])
    assert "data loading" in done.stdout


def test_json_is_alone_on_standard_output_and_writes_nothing(tmp_path):
    path = write(tmp_path, [*loop(9), kernel(1, -1)])
    done = whyidle("report", path, "--json", cwd=tmp_path)
    assert json.loads(done.stdout) == json.loads(json.dumps(dataclasses.asdict(analyze(path))))
    assert "warning: " in done.stderr
    assert os.listdir(tmp_path) == ["trace.json"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["report", "absent.json"], "no such file"),
        (["report", "."], "whyidle batch"),
        (["report", "trace.json", "-o", "trace.json"], "would replace"),
        (["report", "trace.json", "-o", "x", "--db", "x"], "would replace"),
        (["report", "trace.json", "-o", "trace.json/x.html"], "cannot write"),
        (["report", "trace.json", "--from", "soon"], "200ms"),
        (["report", "trace.json", "--from", "9s"], "window is empty"),
        (["sql", "trace.json", "FROM nothing"], "gaps"),
        (["sql", "trace.json", ""], "empty"),
        (["sql", "trace.json", "SELECT 1 AS a, 2 AS a", "--json"], "Rename one"),
    ],
)
def test_bad_usage_gets_exit_code_2_and_the_cause(tmp_path, arguments, cause):
    before = write(tmp_path, loop(9)).read_bytes()
    done = whyidle(*arguments, cwd=tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert cause in done.stderr
    assert (tmp_path / "trace.json").read_bytes() == before


def test_sql_keeps_names_as_text(tmp_path):
    path = write(tmp_path, [call(0, 1, 1), kernel(2, 1, 1, "=1+1 \x1b[31m'; --")])
    query = "SELECT name, duration_ns FROM activities"
    assert whyidle("sql", path, query, "--csv").stdout == "name,duration_ns\n'=1+1 \\x1b[31m'; --,1000\n"
    assert "\x1b" not in whyidle("sql", path, query).stdout
    assert json.loads(whyidle("sql", path, query, "--json").stdout) == [
        {"name": "=1+1 \x1b[31m'; --", "duration_ns": 1000}
    ]


def test_sql_prints_valid_json_for_a_division_by_zero(tmp_path):
    done = whyidle("sql", write(tmp_path, loop(3)), "SELECT 1 / 0 AS a, [0 / 0] AS b", "--json")
    assert json.loads(done.stdout) == [{"a": None, "b": [None]}]


def test_every_table_is_a_data_frame_and_is_documented():
    manual = (ROOT / "docs" / "sql.md").read_text(encoding="utf-8")
    with Trace(SAMPLE) as trace:
        for name in TABLES:
            table = trace.table(name)
            assert isinstance(table, pandas.DataFrame)
            assert len(table) or name in ("collectives", "op_inputs")  # this sample has neither
            assert [word for word in [name, *table.columns] if f"`{word}`" not in manual] == []
        assert not trace.sql("SELECT current_setting('autoinstall_known_extensions') AS on_")["on_"][0]


@pytest.mark.parametrize(
    "sample",
    ["simulated_input_bound.json.gz", "simulated_input_bound.sqlite", "simulated_keras_dqn.xplane.pb"],
)
@pytest.mark.thorough(after=1)
def test_a_db_file_stands_in_for_its_trace(tmp_path, sample):
    stored = tmp_path / "it's a.db"
    first = json.loads(whyidle("report", SAMPLES / sample, "--json", "--db", stored).stdout)
    before = stored.read_bytes()
    again = json.loads(whyidle("report", stored, "--json").stdout)
    assert again | {"trace": ""} == first | {"trace": ""}
    assert (stored.read_bytes(), os.listdir(tmp_path)) == (before, [stored.name])


def test_a_db_file_of_format_1_opens():
    report = analyze(STORED / "simulated_format_1.duckdb.gz")
    assert (report.verdict.label, report.devices[0].extent.kernels, report.simulated) == (
        "launch_bound",
        12,
        True,
    )


def test_a_db_file_from_a_later_release_or_another_program_is_refused(tmp_path):
    (tmp_path / "a.db").write_bytes(gzip.decompress((STORED / "simulated_format_1.duckdb.gz").read_bytes()))
    for change, cause in (
        ("UPDATE whyidle SET version = 999", "Upgrade"),
        ("DROP TABLE whyidle", "not written by"),
    ):
        with duckdb.connect(tmp_path / "a.db", config={"autoinstall_known_extensions": False}) as stored:
            stored.execute(change)
        with pytest.raises(TraceError, match=cause):
            analyze(tmp_path / "a.db")


def test_a_capture_says_what_the_profiler_cost(tmp_path):
    write(tmp_path, loop(12) + [event("user_annotation", "whyidle.step", 200 * i, 200) for i in range(3)])
    slowed = analyze(
        capture(tmp_path, unprofiled_step_ns=[100_000], profiled_step_ns=[200_000], machine={"cpu": "C"})
    )
    assert (slowed.verdict.label, slowed.machine["cpu"]) == ("launch_bound", "C")
    assert "a recorded step of 200 us to a true one of 100 us" in slowed.verdict.notes[0]
    assert slowed.unprofiled.rough and "rough" in slowed.verdict.notes[0]
    assert analyze(capture(tmp_path, unprofiled_step_ns=[195_000], profiled_step_ns=[200_000])).warnings == []
    # Without the profiler, the 16 us of kernels would fill the step.
    assert (
        analyze(capture(tmp_path, unprofiled_step_ns=[18_000], profiled_step_ns=[200_000])).verdict.label
        == "gpu_bound"
    )


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ('{"version": 4}', "Upgrade"),
        ("{", "damaged"),
        ('{"version": 1, "traces": []}', "nothing was recorded"),
        ('{"version": 1, "traces": [{"file": "../x"}]}', "outside"),
        ('{"version": 1, "traces": [{"file": "x"}]}', "missing"),
    ],
)
def test_a_bad_capture_is_refused(tmp_path, manifest, cause):
    (tmp_path / "capture.json").write_text(manifest)
    with pytest.raises(TraceError, match=f": .*{cause}"):
        analyze(tmp_path)


def test_a_log_folder_stands_for_its_profile(tmp_path):
    (tmp_path / "plugins/profile/run").mkdir(parents=True)
    shutil.copy(SAMPLES / "simulated_keras_dqn.xplane.pb", tmp_path / "plugins/profile/run")
    assert analyze(tmp_path).format == "xplane"


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"duckdb", "numpy"}),
        # Python does not list a package that importlib loads, but lists the modules that it imports.
        (
            ["report", str(SAMPLE), "--json"],
            {"pandas", "matplotlib", "torch", "jinja2", "whyidle.analyze.comparison.results"},
        ),
    ],
)
def test_heavy_libraries_are_imported_late(arguments, unwanted):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "whyidle.cli", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert imported.isdisjoint(unwanted)
