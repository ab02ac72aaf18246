"""Compressed files and archives give what the clean input gives, or a refusal with the cause."""

import csv
import gzip
import json
import os
import random
import stat
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests import chrome, parts
from tests.packing import COMPRESS, packed, put, tarred, zipped, zstd
from tests.test_jobs import job
from whyidle.analyze import Trace, TraceError, analyze, compare
from whyidle.analyze.readers import archive, folder
from whyidle.analyze.readers.source import Source
from whyidle.analyze.storage import limits
from whyidle.batch import store
from whyidle.batch.inputs import Inputs
from whyidle.cli import outputs

TRACE = chrome.text(chrome.loop(9)).encode()
OTHER = chrome.text(chrome.loop(5)).encode()
MANIFEST = {"format": "whyidle-capture", "version": 2, "machine": {"cpu": "C"}, "traces": [{"file": "t.gz"}]}
CAPTURE = {"capture.json": json.dumps(MANIFEST).encode(), "t.gz": gzip.compress(TRACE), "report.html": b"<p>"}
LITTER = {"README.md": b"[a](b)", "config.json": b'{"lr": 1}', ".DS_Store": b"\0", "__MACOSX/._t.json": b"\0"}
NOISE = random.Random(0).randbytes(150_000).hex().encode()


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory, monkeypatch):
    """Every test also checks that no temporary file is left."""
    path = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    monkeypatch.setenv("TMPDIR", str(path))
    yield path
    assert os.listdir(path) == []


@pytest.fixture
def save(tmp_path):
    return lambda content, name="given": put(tmp_path, {name: content}) / name


def result(path):
    return analyze(path).to_dict() | {"trace": ""}


def refusal(path):
    with pytest.raises(TraceError) as error:
        analyze(path)
    assert tempfile.gettempdir() not in str(error.value)
    return str(error.value).removeprefix(f"{path}: ")


def under(parent, files):
    return {parent + name: content for name, content in files.items()}


def traces_of(path):
    with archive.unpacked(path) as unpacked:
        found = folder.survey(unpacked.folder)
        names = (file.relative_to(unpacked.folder).as_posix() for file in found.traces + found.lesser)
        return {name: b"".join(Source(unpacked.folder / name).blocks()) for name in names}


@pytest.mark.parametrize("kind", COMPRESS)
@pytest.mark.parametrize("size", [7, 1000, 1 << 20])
def test_joined_streams_and_padding_are_one_content(save, kind, size):
    pieces = [TRACE[:3], b"", TRACE[3:2000], TRACE[2000:]]
    source = Source(save(b"".join(map(COMPRESS[kind], pieces)) + b"\0\0\0\0\r\n"))
    blocks = list(source.blocks(size))
    assert (b"".join(blocks), source.cut_short) == (TRACE, False)
    assert {len(block) for block in blocks[:-1]} <= {size}


def test_zstd_with_a_leading_skippable_frame_and_a_long_window(save):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    content = b"\x50\x2a\x4d\x18\4\0\0\0size" + packer.compress(TRACE) + packer.flush()
    assert Source(save(content)).head() == TRACE


@pytest.mark.parametrize("kind", COMPRESS)
def test_a_cut_stream_gives_what_it_holds_and_damage_is_named(save, kind):
    whole = COMPRESS[kind](TRACE) + COMPRESS[kind](NOISE)
    source = Source(save(whole[:-2000]))
    content = b"".join(source.blocks())
    assert source.cut_short and len(content) >= len(TRACE) and (TRACE + NOISE).startswith(content)
    assert "ends early" in refusal(save(whole[:9]))
    assert "data is damaged" in refusal(save(COMPRESS[kind](TRACE) + b"and then some more text"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["xz", "bz2", "zst"])
def test_a_compressed_trace_whole_and_cut(save, kind):
    assert result(save(COMPRESS[kind](TRACE))) == result(save(TRACE))
    cut = COMPRESS[kind](TRACE[:-200]) + COMPRESS[kind](TRACE[-200:])[:20]
    assert "truncated" in [warning.code for warning in analyze(save(cut)).warnings]


@pytest.mark.parametrize("kind", ["zip", "tar", *COMPRESS])
def test_a_trace_of_any_name_is_found_among_litter(save, kind):
    files = {
        "{odd}.txt": b"notes",
        "a/b/attachment.txt": gzip.compress(TRACE),
        "model.pt": zipped({"0": b"["}),
    }
    assert traces_of(save(packed(kind, files | LITTER))) == {"a/b/attachment.txt": TRACE}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["simulated_input_bound.sqlite", "simulated_keras_dqn.xplane.pb"])
def test_other_formats_in_an_archive(save, name):
    sample = parts.SAMPLES / name
    assert result(save(packed("xz", {"renamed": sample.read_bytes()} | LITTER))) == result(sample)


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        packed("gz", under("./", CAPTURE)),
        packed("zst", under("home/me/run 1/", CAPTURE | LITTER)),
        zipped(under("run\\", CAPTURE)),
        zipped({"run.tgz": packed("gz", CAPTURE)}),
    ],
    ids=["bare", "enclosed", "from Windows", "zipped again"],
)
def test_a_capture_keeps_its_facts(tmp_path, save, content):
    clean = result(put(tmp_path / "clean", CAPTURE))
    with Trace(save(content)) as trace:
        trace.save(tmp_path / "t.db")
    assert trace.report.to_dict() | {"trace": ""} == clean == result(tmp_path / "t.db")
    assert clean["machine"]["cpu"] == "C"


@pytest.mark.slow
def test_the_page_and_a_comparison(save, scratch):
    path = save(zipped({"t": TRACE}), "mine.zip")
    page = analyze(path).to_html()
    assert "mine.zip" in page and str(scratch) not in page
    assert compare(path, save(TRACE)).a_ns == 50_000


@pytest.mark.slow
def test_the_ranks_of_a_job_in_a_report_and_in_a_batch(tmp_path, save, scratch):
    (tmp_path / "clean").mkdir()
    ranks = {file.name: file.read_bytes() for file in job(tmp_path / "clean", [1], (0, 1), 2).iterdir()}
    path = save(packed("gz", under("job/", ranks)), "in/job.tgz")
    found = analyze(path).job
    assert found.late_ranks == [1]
    assert [Path(rank.trace) for rank in found.ranks] == [path / "job" / name for name in sorted(ranks)]

    put(path.parent, {"one": zipped({"t": TRACE}), "cut.zip": zipped({"t": TRACE})[:-30]})
    done = parts.whyidle("batch", "in", "-o", "out", "--jobs", 1, cwd=tmp_path)
    with (tmp_path / "out/summary.csv").open(encoding="utf-8", newline="") as file:
        rows = [(Path(r["path"]).as_posix(), r["status"], r["waited_for"]) for r in csv.DictReader(file)]
    assert (done.returncode, rows) == (
        1,
        [
            ("in/cut.zip", "failed", ""),
            ("in/job.tgz/job/rank0.json", "ok", "False"),
            ("in/job.tgz/job/rank1.json", "ok", "True"),
            ("in/one", "ok", ""),
        ],
    )
    assert not any(str(scratch) in page.read_text("utf-8") for page in (tmp_path / "out").rglob("*.html"))


def test_a_batch_skips_a_checkpoint_and_sees_a_changed_archive(tmp_path, save):
    checkpoint = save(zipped({"data.pkl": b"\x80", "data/0": b"{\0"}), "model.pt")
    path = save(zipped({"a": TRACE, "b.json": b"", "profiler.json": b"{}"}))
    inputs = Inputs([str(tmp_path)])
    inputs.close()
    assert (inputs.traces, inputs.skipped) == (
        [path / "a", path / "b.json"],
        [(checkpoint, "an archive with no trace")],
    )
    before = store.stamp(path / "a")
    save(zipped({"a": OTHER}))
    assert store.stamp(path / "a") != before


@pytest.mark.slow
def test_unrelated_traces_are_listed_and_one_can_be_named(save):
    path = save(zipped({"fast.json": OTHER, "slow.json": TRACE}))
    message = refusal(path)
    assert "fast.json and slow.json" in message and f"such as {path / 'fast.json'}," in message
    assert analyze(path / "slow.json").devices[0].extent.kernels == 9
    assert "no such trace" in refusal(path / "other.json")
    with pytest.raises(TraceError, match="would replace"):
        outputs.protect([path / "slow.json"], {outputs.HTML: path})


def patched(content, offset, value):
    """A zip archive with one field of its only member's entry changed."""
    at = content.index(b"PK\1\2") + offset
    return content[:at] + value + content[at + len(value) :]


TWO = tarred({"rank0.json": TRACE, "rank1.json": TRACE})
SECOND = TWO.index(b"rank1.json")
REFUSED = {
    "encrypted": (patched(zipped({"t": TRACE}), 8, b"\1"), "encrypted"),
    "deflate64": (patched(zipped({"t": TRACE}), 10, b"\x09"), "Unpack it first"),
    "wrong checksum": (patched(zipped({"t": TRACE}), 16, b"1234"), "zip archive ends early or is damaged"),
    "cut zip": (zipped({"t": TRACE})[:-40], "zip archive ends early"),
    "cut in a member": (TWO[: SECOND + 1000], "tar archive ends early"),
    "cut between members": (TWO[:SECOND], "tar archive ends early"),
    "damaged header": (TWO.replace(b"rank1", b"rank2"), "tar archive ends early or is damaged"),
    "joined": (TWO + TWO, "data follows"),
    "cut tgz": (packed("gz", {"t": TRACE, "notes": NOISE})[:-5000], "tar archive ends early"),
    "empty": (zipped({}), "holds no trace"),
    "no trace": (zipped({"a.py": b"import os", "b.png": b"\x89PNG"}), "no trace, only a.py and b.png"),
    "broken member": (zipped({"t.json": b"<html>", "README": b"hi"}), "t.json: this is a web page"),
    "broken capture": (
        zipped({"c/capture.json": CAPTURE["capture.json"][:-5]}),
        "c: its capture.json is damaged",
    ),
    "two captures": (zipped(under("a/", CAPTURE) | under("b/", CAPTURE)), "2 captures: a and b"),
    "capture and trace": (zipped(under("a/", CAPTURE) | {"b": TRACE}), "a capture and other traces: a and b"),
    "file and folder": (tarred({"t": TRACE, "t/u": TRACE}), "t/u could not be unpacked"),
    "link": (tarred({"t.json": (tarfile.SYMTYPE, "real.json")}), "only links to t.json"),
    "deep": (tarred({"a/" * 1500 + "t": TRACE}), "folders deep"),
    "nested": (zipped({"a": zipped({"b": zipped({"t": TRACE})})}), "within other archives"),
    "huge": (patched(zipped({"t": TRACE}), 24, b"\0\0\0\xf0"), "WHYIDLE_MAX_COMPRESSION"),
    "7z": (b"7z\xbc\xaf\x27\x1c", "7-Zip"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_gives_the_cause(save, case):
    content, cause = REFUSED[case]
    assert cause in refusal(save(content))


@pytest.mark.parametrize("kind", ["zip", "tar", "zst"])
@pytest.mark.parametrize(
    ("variable", "low"),
    [("WHYIDLE_MAX_TRACE_MB", "1"), ("WHYIDLE_MAX_ARCHIVE_FILES", "3")],
)
def test_a_limit_counts_all_members_and_can_be_raised(save, monkeypatch, kind, variable, low):
    path = save(packed(kind, {"t": TRACE} | {f"{number}.bin": bytes(400_000) for number in range(3)}))
    monkeypatch.setenv(variable, low)
    assert variable in refusal(path)
    monkeypatch.setenv(variable, "4")
    assert traces_of(path) == {"t": TRACE}


@pytest.mark.parametrize("kind", COMPRESS)
def test_a_bomb_is_refused(save, monkeypatch, kind):
    monkeypatch.setattr(limits, "ALWAYS_ALLOWED", 100_000)
    bomb = b"SQLite format 3\0" + bytes(2_000_000)
    for content in (
        COMPRESS[kind](bomb),
        packed(kind, {"t": bomb}),
        zipped({"a": packed(kind, {"t": bomb})}),
    ):
        assert "WHYIDLE_MAX_COMPRESSION" in refusal(save(content))


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_no_name_leads_out_of_the_temporary_folder(tmp_path, save, scratch, kind):
    names = ["../up", "a/../../../b", f"{tmp_path}/absolute", "C:\\drive", "..\\..\\back", "..", "x" * 400]
    path = save(packed(kind, dict.fromkeys(names, TRACE)))
    with archive.unpacked(path) as unpacked:
        assert sum(file.is_file() for file in unpacked.folder.rglob("*")) == len(names)
        assert (list(scratch.iterdir()), list(tmp_path.iterdir())) == ([unpacked.folder], [path])


def test_links_and_devices_are_never_made(tmp_path, save):
    secret = save(OTHER, "outside/secret.json")
    odd = {
        "way": (tarfile.SYMTYPE, str(secret.parent)),
        "hard.json": (tarfile.LNKTYPE, str(secret)),
        "pipe": (tarfile.FIFOTYPE, ""),
        "null": (tarfile.CHRTYPE, ""),
    }
    link = zipfile.ZipInfo("way")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    through = {"way/secret.json": TRACE}
    for content in (tarred(odd | through), zipped({link: str(secret.parent)} | through)):
        assert (traces_of(save(content)), secret.read_bytes()) == (through, OTHER)


def test_two_members_of_one_name_are_both_kept(save):
    assert sorted(traces_of(save(tarred({"t": TRACE, "./t": OTHER}))).values()) == sorted([TRACE, OTHER])


def test_names_that_windows_reserves(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert archive._safe_parts("D:\\nul/.. /12:30/console.json") == ["_nul", ".._", "12_30", "console.json"]


@pytest.mark.parametrize("name", ["run.zip", "run.tar.gz", "run.tgz", "run.TAR.ZST", "run.pt.trace.json.xz"])
def test_the_default_page_is_named_after_the_archive(name):
    assert outputs.default_html(Path(name)) == Path("run.whyidle.html")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["zip", "tar", "xz"])
def test_a_mutated_archive_is_unpacked_or_refused(save, kind):
    original, outcomes = packed(kind, {"é/" + "n" * 120: b"{}", "b.json": b"[]"}), set()
    for seed in range(600):
        dice, data = random.Random(seed), bytearray(original)
        data[dice.randrange(min(len(data), 3000))] = dice.randrange(256)
        try:
            # One whose very start is damaged is known for no archive, and is refused as any file is.
            traces_of(file) if archive.is_archive(file := save(data)) else Source(file).head()
            outcomes.add("read")
        except TraceError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
