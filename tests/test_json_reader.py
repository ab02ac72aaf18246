"""Chrome traces as users really have them."""

import codecs
import gzip
import json
import zlib

import pytest

from tests.chrome import event, kernel, loop, text, write
from whyidle.analyze import Trace, TraceError, analyze
from whyidle.analyze.readers.chrome import loading, stream

pytestmark = pytest.mark.slow
EVENTS = 300
# What the profiler wrote in place of a name, and the name that it meant.
RAW_NAMES = {
    rb'"C:\Users\a\torch\nn\x.py(1): f"': r"C:\Users\a\torch\nn\x.py(1): f",
    rb'"torch\nn\functional.py(1): f"': r"torch\nn\functional.py(1): f",
    rb'"C:\data\"': "C:\\data\\",
    b'"load "train" split"': 'load "train" split',
    b'"f("a", "b")"': 'f("a", "b")',
    b'"a\x01b"': "a\x01b",
    b'"a\xf0b"': "a\ufffdb",
    rb'"a\ud800b"': "a?b",
    b'"x", "Description": ': "x",
    b'"x", "bandwidth": N/A': "x",
    b'"x", "bandwidth": -inf': "x",
    b'"x", "note": {"a": 1, }': "x",
}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that these files are cut as a gigabyte would be."""
    monkeypatch.setattr(stream, "PIECE", 30_000)
    monkeypatch.setattr(loading, "FILE_BYTES", 50_000)


def codes(report):
    return [warning.code for warning in report.warnings]


@pytest.mark.parametrize(("raw", "meant"), RAW_NAMES.items())
@pytest.mark.thorough(after=4)
def test_faults_are_repaired_at_the_start_in_the_middle_and_at_the_end(tmp_path, raw, meant):
    events = loop(EVENTS)
    for at in (0, 450, len(events) + 2):
        events.insert(at, event("user_annotation", "BAD", at, 1, tid=2))
    (tmp_path / "t").write_bytes(text(events).encode().replace(b'"BAD"', raw))
    with Trace(tmp_path / "t") as trace:
        assert trace.sql("SELECT name FROM spans WHERE tid = 2").name.tolist() == [meant] * 3
        assert trace.report.devices[0].extent.kernels == EVENTS
        assert codes(trace.report) == ["repaired"]


FORMS = {
    "gzip": lambda document: gzip.compress(document.encode()),
    "two gzip members": lambda document: (
        gzip.compress(document[:5000].encode()) + gzip.compress(document[5000:].encode())
    ),
    "windows editor": lambda document: codecs.BOM_UTF8 + document.replace("\n", "\r\n").encode(),
    "one line, sorted": lambda document: json.dumps(
        json.loads(document), sort_keys=True, separators=(",", ":")
    ).encode(),
    "bare array": lambda document: json.dumps([*json.loads(document)["traceEvents"], {}]).encode(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.thorough(after=1)
def test_a_resaved_file_gives_the_same_result(tmp_path, form):
    events = loop(EVENTS)
    for each in events:  # text and args that look like the boundary between two events
        each["args"] |= {"list": [{"name": "a"}, {"name": "b"}], "text": '}, {"ph": "X"}]}'}
    (tmp_path / "t").write_bytes(FORMS[form](text(events)))
    report = analyze(tmp_path / "t")
    assert report.devices == analyze(write(tmp_path, loop(EVENTS))).devices
    assert codes(report) == []


@pytest.mark.parametrize("short_by", [1, 3, 4, 30, 200, 5000, 40_000])
def test_a_truncated_file_gives_its_complete_events(tmp_path, short_by):
    kept = text(loop(EVENTS))[:-short_by]
    (tmp_path / "t").write_text(kept)
    report = analyze(tmp_path / "t")
    assert report.devices[0].extent.kernels == kept.count("\n  }") // 3
    assert "truncated" in codes(report)


def test_keys_after_the_events_are_read_and_repaired(tmp_path):
    after = ', "INFO": ["a "b" c"], "deviceProperties": [{"id": 0, "name": "G"}, {"id": 1, "name": "H"}]}'
    (tmp_path / "t").write_text(text(loop(EVENTS))[:-1] + after)
    report = analyze(tmp_path / "t")
    assert (report.devices[0].name, report.unused_devices[0].name, codes(report)) == ("G", "H", ["repaired"])


def test_times_since_1970_keep_their_nanoseconds_when_they_begin_late_in_the_file(tmp_path):
    late = [kernel(0, 0.004) | {"ts": f"@171219549812345{digits}@"} for digits in ("6.789", "7.001")]
    document = text([{"ph": "i", "cat": "x", "ts": 1}] * 2000 + late).replace('"@', "").replace('@"', "")
    (tmp_path / "t").write_text(document)
    assert analyze(tmp_path / "t").devices[0].extent.idle_ns == 208


def test_nothing_is_dropped_silently(tmp_path):
    events = [*loop(9), event("xpu_kernel", "k", 0, 1), kernel(1, -1), event("cpu_op", "a", 0, None)]
    events.insert(3, event("cpu_op", "BAD", 0, 1))
    (tmp_path / "t").write_text(text(events).replace('"BAD",', "]]"))
    said = " ".join(warning.message for warning in analyze(tmp_path / "t").warnings)
    for part in ("1 xpu_kernel", "1 device event", "1 host event", "1 event(s) were damaged"):
        assert part in said


def test_an_event_of_unusual_size_is_read(tmp_path):
    events = loop(EVENTS)
    events[450]["args"]["note"] = "x" * 8 * loading.USUAL_EVENT_BYTES
    report = analyze(write(tmp_path, events))
    assert (report.ops[0].calls, codes(report)) == (EVENTS, [])


def test_two_joined_files_are_noticed(tmp_path):
    (tmp_path / "t").write_text(text(loop(9)) * 2)
    assert any("joined" in warning.message for warning in analyze(tmp_path / "t").warnings)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"[]", "no events"),
        (b"[1, 2, 3]", "no events"),
        (b'{"a": 1}', "traceEvents"),
        (b"PK\x03\x04", "zip"),
        (text(loop(2)).encode("utf-16"), "UTF-16"),
        (gzip.compress(gzip.compress(b"[]")), "twice"),
        (b"\x1f\x8b\x08\x00" + b"\xff" * 40, "gzip"),
        (text([event("blink", "Layout", 0, 1)]).encode(), "1 blink"),
        (b"SQLite format 3\0" + b"\xff" * 5000, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_trace_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(TraceError) as refusal:
        analyze(tmp_path / "t")
    assert cause in str(refusal.value).replace(str(tmp_path), "")


def test_threads_named_by_text_stay_apart(tmp_path):
    events = [event("cpu_op", "aten::a", 0, 10, tid="main"), event("cpu_op", "aten::b", 2, 5, tid="worker")]
    assert [op.self_host_ns for op in analyze(write(tmp_path, events)).ops] == [10_000, 5000]


@pytest.mark.parametrize("short_by", [4, 500])
def test_a_cut_gzip_stream_gives_all_that_it_holds(tmp_path, short_by):
    cut = gzip.compress(text(loop(EVENTS)).encode())[:-short_by]
    (tmp_path / "t").write_bytes(cut)
    report = analyze(tmp_path / "t")
    assert report.devices[0].extent.kernels == zlib.decompressobj(31).decompress(cut).count(b"\n  }") // 3
    assert "truncated" in codes(report)
