"""Limits, full disks, interruptions and mutated files."""

import gzip
import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time

import pytest

from tests.chrome import event, loop, text, write
from tests.parts import SAMPLES, WHYIDLE, whyidle
from whyidle.analyze import TraceError, analyze

pytestmark = pytest.mark.slow
MB = 1 << 20
ROUNDS = int(os.environ.get("WHYIDLE_FUZZ_ROUNDS", "25"))
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits and signals")


def limited(kind, amount):
    import resource

    return lambda: resource.setrlimit(getattr(resource, kind), (amount, amount))


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder for temporary files."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@linux
@pytest.mark.parametrize(
    ("start", "filler", "variable"),
    [
        (b'{"traceEvents": [{"name": "', b"a", "WHYIDLE_MAX_EVENT_MB"),
        (b'{"a": ', b" ", "WHYIDLE_MAX_EVENT_MB"),
        (b"[", b'{"ph": "i", "cat": "a", "name": "' + b"a" * 4000 + b'"},', "WHYIDLE_MAX_COMPRESSION"),
        (b"SQLite format 3\0", b"\0", "WHYIDLE_MAX_COMPRESSION"),
    ],
    ids=["event", "header", "events", "sqlite"],
)
@pytest.mark.thorough(after=1)
def test_a_gzip_bomb_is_refused_under_a_memory_cap(tmp_path, scratch, start, filler, variable):
    member = gzip.compress(filler * (8 * MB // len(filler)))
    (tmp_path / "bomb").write_bytes(gzip.compress(start) + member * 1000)
    done = whyidle("report", tmp_path / "bomb", "--json", preexec_fn=limited("RLIMIT_DATA", 1500 * MB))
    assert (done.returncode, variable in done.stderr, os.listdir(scratch)) == (2, True, [])


@pytest.mark.parametrize(
    ("variable", "low", "args"),
    [
        ("WHYIDLE_MAX_TRACE_MB", "1", {"text": "a" * 2 * MB}),
        ("WHYIDLE_MAX_EVENT_MB", "1", {"text": "a" * 2 * MB}),
        ("WHYIDLE_MAX_NESTING", "50", {"deep": json.loads("[" * 60 + "]" * 60)}),
        ("WHYIDLE_MAX_NESTING", "50", {"deep": json.loads('{"a":' * 60 + "1" + "}" * 60)}),
    ],
    ids=["size", "event", "arrays", "objects"],
)
def test_a_limit_refuses_and_can_be_raised(tmp_path, monkeypatch, variable, low, args):
    path = write(tmp_path, [event("cpu_op", "big", 0, 1, tid=2, **args), *loop(9)])
    monkeypatch.setenv(variable, low)
    with pytest.raises(TraceError, match=variable):
        analyze(path)
    monkeypatch.setenv(variable, "100")
    assert analyze(path).devices[0].extent.kernels == 9


@linux
@pytest.mark.parametrize("flag", ["-o", "--db", "--perfetto"])
def test_a_full_disk_leaves_the_earlier_output_whole(tmp_path, scratch, flag):
    path = tmp_path / "trace.json"
    (tmp_path / "out.html").write_text("earlier")
    # No file may grow past the trace's own size, which is enough to read it and too little for any output.
    room = path.write_text(json.dumps(loop(30), separators=(",", ":")))
    done = whyidle(
        "report", path, "--json", flag, tmp_path / "out", preexec_fn=limited("RLIMIT_FSIZE", room + 10)
    )
    assert (done.returncode, "Traceback" in done.stderr, "Free some space" in done.stderr) == (2, False, True)
    assert (tmp_path / "out.html").read_text() == "earlier"
    assert (sorted(os.listdir(tmp_path)), os.listdir(scratch)) == (["out.html", "scratch", "trace.json"], [])


@pytest.mark.parametrize("sample", ["simulated_input_bound.sqlite", "simulated_input_bound.json.gz"])
@pytest.mark.thorough(after=1)
def test_nothing_is_written_beside_the_input(tmp_path, sample):
    folder = tmp_path / "read only?#"[: 9 if os.name == "nt" else None]
    folder.mkdir()
    (folder / sample).write_bytes((SAMPLES / sample).read_bytes())
    folder.chmod(0o555)
    before = folder.stat().st_mtime_ns  # root may write anyway, but that would show here
    assert whyidle("report", folder / sample, cwd=tmp_path).returncode == 0
    assert folder.stat().st_mtime_ns == before


@linux
@pytest.mark.parametrize(
    ("stop", "during"),
    [
        ("SIGINT", "reading"),
        ("SIGINT", "writing"),
        ("SIGTERM", "writing"),
        ("SIGHUP", "writing"),
        ("SIGKILL", "writing"),
    ],
)
@pytest.mark.thorough(after=1)
def test_an_interruption_leaves_the_earlier_output_whole(tmp_path, scratch, stop, during):
    path = write(tmp_path, loop(20_000))
    (tmp_path / "out.html").write_text("earlier")
    command = [*WHYIDLE, "report", path, "--json", "-o", tmp_path / "out.html"]
    job = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: [signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGHUP)],
    )
    while not any(scratch.glob("*/*/piece*") if during == "reading" else tmp_path.glob(".whyidle-*")):
        assert job.poll() is None
        time.sleep(0.002)
    time.sleep(0.01)
    job.send_signal(getattr(signal, stop))
    said = job.communicate(timeout=120)[1]
    assert (tmp_path / "out.html").read_text() == "earlier"
    if stop != "SIGKILL":
        assert (job.returncode, "Traceback" in said) == (130, False)
        assert (sorted(os.listdir(tmp_path)), os.listdir(scratch)) == (
            ["out.html", "scratch", "trace.json"],
            [],
        )


def report_or_refusal(path):
    """Whether there was a report. Any error but a refusal fails the test."""
    try:
        report = analyze(path)
    except TraceError:
        return False
    for device in report.devices:
        assert device.busy_ns + device.idle_ns == report.window.duration_ns
    return True


@pytest.mark.parametrize(
    "sample",
    ["simulated_tiny_model.json.gz", "simulated_input_bound.sqlite", "simulated_keras_dqn.xplane.pb"],
)
@pytest.mark.thorough
def test_mutated_bytes_give_a_report_or_a_refusal(tmp_path, sample):
    original = (SAMPLES / sample).read_bytes()
    original = gzip.decompress(original) if sample.endswith(".gz") else original
    reports = 0
    for seed in range(ROUNDS):
        dice, data = random.Random(seed), bytearray(original)
        for _ in range(dice.choice([1, 3, 20])):
            at = dice.randrange(len(data))
            new = dice.choice([dice.randbytes(1), b'"', b"\\", b"{", b"]", b",", b"9", b"-"])
            data[at : at + dice.choice([1, 1, 1, 1, 0, 40])] = new
        (tmp_path / f"seed{seed}").write_bytes(data[: dice.randrange(len(data))] if seed % 5 == 4 else data)
        reports += report_or_refusal(tmp_path / f"seed{seed}")
    assert reports


ODD_VALUES = [None, 0, -1, 1, 2**31, 2**63 - 1, -(2**63), 1e300, 0.0001, "", "x", "7"]


@pytest.mark.thorough
def test_mutated_events_give_a_report_or_a_refusal(tmp_path):
    original = gzip.decompress((SAMPLES / "simulated_input_bound.json.gz").read_bytes())
    reports = 0
    for seed in range(ROUNDS):
        dice, events = random.Random(seed), json.loads(original)["traceEvents"]
        events = dice.sample(events, dice.choice([1, 3, 30, 300, len(events)]))
        for each in dice.choices(events, k=dice.choice([1, 30, 300])):
            target = dice.choice(
                [each, each["args"] if isinstance(each.get("args"), dict) and each["args"] else each]
            )
            key = dice.choice(list(target))
            target[key] = dice.choice([*ODD_VALUES, [], {}, True, dice.choice(events).get(key)])
        (tmp_path / f"seed{seed}").write_text(
            text(events, deviceProperties=dice.choice([*ODD_VALUES, [{"id": []}, 1]]))
        )
        reports += report_or_refusal(tmp_path / f"seed{seed}")
    assert reports


@pytest.mark.thorough
def test_mutated_cells_give_a_report_or_a_refusal(tmp_path):
    reports = 0
    for seed in range(ROUNDS):
        dice, path = random.Random(seed), tmp_path / f"seed{seed}"
        path.write_bytes((SAMPLES / "simulated_input_bound.sqlite").read_bytes())
        export = sqlite3.connect(path)
        columns = export.execute(
            "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c"
        ).fetchall()
        for table, column in dice.sample(columns, 12):
            change = f"UPDATE OR IGNORE {table} SET [{column}] = ? WHERE rowid % ? = 0 "
            if column != "id":
                export.execute(change, (dice.choice(ODD_VALUES), dice.choice([1, 7, 50])))
        export.commit()
        export.close()
        reports += report_or_refusal(path)
    assert reports


def test_a_number_that_overflows_is_refused(tmp_path):
    path = tmp_path / "export"
    path.write_bytes((SAMPLES / "simulated_input_bound.sqlite").read_bytes())
    export = sqlite3.connect(path)
    export.executescript(f"UPDATE CUPTI_ACTIVITY_KIND_MEMCPY SET srcKind = {2**63 - 1}")
    export.close()
    with pytest.raises(TraceError, match="damaged"):
        analyze(path)
