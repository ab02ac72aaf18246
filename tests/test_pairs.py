"""Begin and end events say the same as complete ones."""

import gzip
import json
from dataclasses import replace
from decimal import Decimal

import pytest

from tests import parts
from tests.chrome import codes, event, loop, write
from tests.simulator import programs
from whyidle.analyze import analyze
from whyidle.analyze.readers.chrome.pairs import ENCODER

pytestmark = pytest.mark.slow


def as_pairs(events, bare_ends=True):
    """In time order, as a tracer writes them: at one moment, ends come first, and callers enclose callees."""
    keyed = []
    for number, each in enumerate(events):
        if each.get("ph") != "X":
            keyed.append(((0, 0, 0, number), each))
            continue
        begin = {key: value for key, value in each.items() if key != "dur"} | {"ph": "B"}
        end = {key: each[key] for key in ("pid", "tid") + (() if bare_ends else ("name",))}
        end |= {"ph": "E", "ts": each["ts"] + each["dur"]}
        keyed.append(((begin["ts"], 1, -each["dur"], number), begin))
        keyed.append(((end["ts"], 0 if each["dur"] else 2, each["dur"], -number), end))
    return [each for _, each in sorted(keyed, key=lambda pair: pair[0])]


def assert_same_as_pairs(folder, content, **options):
    trace = json.loads(content, parse_float=Decimal)
    (folder / "complete.json").write_bytes(content)
    paired = trace | {"traceEvents": as_pairs(trace["traceEvents"], **options)}
    (folder / "pairs.json").write_bytes(ENCODER.encode(paired))
    complete, pairs = (replace(analyze(folder / name), trace="") for name in ("complete.json", "pairs.json"))
    assert complete.window.duration_ns and pairs == complete


@pytest.mark.parametrize("offset", [0, 1_712_195_498_123_456_789], ids=["from 0", "since 1970"])
def test_a_simulated_trace(tmp_path, offset):
    assert_same_as_pairs(
        tmp_path, programs.image_training().save(tmp_path / "a.json", offset=offset).read_bytes()
    )


def test_across_pieces(tmp_path, monkeypatch):
    monkeypatch.setenv("WHYIDLE_MAX_EVENT_MB", "1")
    content = programs.tiny_model(120).save(tmp_path / "a.json").read_bytes()
    assert len(content) > 1 << 20
    assert_same_as_pairs(tmp_path, content)


@pytest.mark.parametrize(
    "name",
    [
        "torch/bert_mi300.json.gz",
        "torch/lm_compiled_rtx30.json.gz",
        "xla/tensorflow_no_kernels.trace.json.gz",
    ],
)
@pytest.mark.thorough(after=1)
def test_a_real_trace(tmp_path, name):
    assert_same_as_pairs(
        tmp_path, gzip.decompress(parts.shared(f"corpus/{name}").read_bytes()), bare_ends=False
    )


def test_those_with_no_partner_are_left_out(tmp_path):
    begin, end = as_pairs([event("user_annotation", "epoch", -5, 9000)])
    report = analyze(write(tmp_path, [end | {"ts": 990}, begin, *as_pairs(loop(9))]))
    assert report.warnings[0].message == "2 event(s) lack their begin or end, and were left out."
    assert (report.devices[0].extent.linked_kernels, report.window.duration_ns) == (9, 432_000)


def test_malformed_ones_spoil_no_other(tmp_path):
    begin, end = as_pairs([event("cpu_op", "aten::odd", 1, 2, tid=5)])
    faults = [
        {"ts": None},
        {"ts": "soon"},
        {"ts": [1]},
        {"ts": 1e300},
        {"ts": 10**400},
        {"ts": True},
        {"ts": -7},
    ]
    faults += [{"args": 7}, {"name": {"a": 1}}, {"pid": [1]}, {"tid": None}, {"cat": 3}]
    odd = [each for fault in faults for each in (begin, end | fault, begin | fault, end)]
    report = analyze(write(tmp_path, [*odd, 7, None, {"ph": "E"}, {"ph": "B"}, *as_pairs(loop(9))]))
    assert report.devices[0].extent.linked_kernels == 9 and "invalid_events" in codes(report)
