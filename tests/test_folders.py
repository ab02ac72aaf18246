"""What a folder stands for. No trace in it is passed over without a word."""

import gzip
import json

import pytest

from tests import chrome
from tests.packing import COMPRESS, put, zipped
from tests.parts import SAMPLES
from whyidle.analyze import TraceError, analyze
from whyidle.analyze.readers.choice import Input, choose
from whyidle.batch.inputs import Inputs

TORCH = chrome.text(chrome.loop(9)).encode()
XPLANE = (SAMPLES / "simulated_keras_dqn.xplane.pb").read_bytes()
XLA_JSON = gzip.compress(b'{"metadata": {"highres-ticks": true}, "traceEvents": [{"ph": "M"}]}')
EXPORT = (SAMPLES / "simulated_input_bound.sqlite").read_bytes()
JAX = {"run/h.xplane.pb": XPLANE, "run/h.trace.json.gz": XLA_JSON, "run/perfetto_trace.json.gz": XLA_JSON}
CAPTURE = {"capture.json": json.dumps({"version": 2, "traces": [{"file": "t"}]}).encode(), "t": TORCH}


def chosen(folder, files):
    choice = choose(Input(put(folder, files), folder))
    return [file.relative_to(folder).as_posix() for file in choice.files], choice.passed_over


def test_jax_writes_one_trace_in_three_files(tmp_path):
    assert chosen(tmp_path, JAX) == (["run/h.xplane.pb"], None)
    assert Inputs([str(tmp_path)]).traces == [tmp_path / "run/h.xplane.pb"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("w.pt.trace.json", TORCH),
        ("run/h.trace.json", TORCH),
        ("older/h.trace.json.gz", XLA_JSON),
        ("deep/down/renamed", COMPRESS["xz"](TORCH)),
        ("long_header.json", b'{"ranks": "' + b"0" * 100_000 + b'", "traceEvents": []}'),
        ("export", EXPORT),
        ("report.nsys-rep", b"NVIDIA Tegra Profiler Report"),
        ("empty.pt.trace.json", b""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_trace_counts(tmp_path, name, content):
    assert sorted(chosen(tmp_path, JAX | {name: content})[0]) == sorted(["run/h.xplane.pb", name])


@pytest.mark.slow
def test_an_xplane_and_a_torch_trace_are_refused(tmp_path):
    with pytest.raises(TraceError, match=r"h.xplane.pb and w.pt.trace.json\. Name one.*whyidle batch"):
        analyze(put(tmp_path, {"h.xplane.pb": XPLANE, "w.pt.trace.json": TORCH}))


def test_what_is_no_trace_gets_no_mention(tmp_path):
    files = {
        "model.pt": zipped({"data/0": b"{\0"}),
        "metrics.json": b'{"loss": 1}\n{"loss": 2}',
        "mlflow.db": b"SQLite format 3\0",
        "run/._h.xplane.pb": b"\0\5\26\7",
    }
    assert chosen(tmp_path, JAX | files) == (["run/h.xplane.pb"], None)


@pytest.mark.parametrize(
    ("name", "content"),
    [("old.zip", zipped({"t": TORCH})), (".old/t.json", TORCH), ("rank1.json", b""), ("db", b"12345678DUCK")],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_may_be_a_trace_is_mentioned(tmp_path, name, content):
    files, warning = chosen(tmp_path, JAX | {name: content})
    assert files == ["run/h.xplane.pb"] and name in warning.replace("\\", "/")


def test_an_enclosed_capture_is_read_as_by_itself(tmp_path):
    files, warning = chosen(
        tmp_path, {f"run/{name}": data for name, data in (CAPTURE | {"u": TORCH}).items()}
    )
    assert files == ["run/t"] and "also holds run" in warning


def test_a_trace_that_a_capture_does_not_list_is_mentioned(tmp_path):
    [warning] = [
        w for w in analyze(put(tmp_path, CAPTURE | {"u": TORCH})).warnings if w.code == "several_traces"
    ]
    assert "also holds u," in warning.message
