"""Writing an output loses nothing else, and does not depend on who reads the summary."""

import gzip
import os
import subprocess
import sys
import tempfile

import pytest

from tests import chrome, parts
from whyidle.analyze import TraceError, analyze
from whyidle.cli import outputs


@pytest.mark.parametrize("kind", [outputs.HTML, outputs.DATABASE])
def test_another_trace_is_not_replaced(kind, tmp_path):
    other = chrome.write(tmp_path, chrome.loop(9), "other.json")
    with pytest.raises(TraceError, match="a file of another kind"):
        outputs.protect([], {kind: other})
    outputs.protect([], {kind: other.rename(tmp_path / f"other{kind.suffixes[0]}")})


@pytest.mark.slow
def test_our_own_outputs_are_replaced_whatever_their_names(tmp_path):
    trace = chrome.write(tmp_path, chrome.loop(9))
    (tmp_path / "a").touch()  # as mktemp leaves it
    for _ in range(2):
        done = parts.whyidle("report", trace, "-o", "a", "--db", "b", "--perfetto", "c.gz", cwd=tmp_path)
        assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("command", "traces"), [("report", 1), ("compare", 2)])
def test_a_closed_pipe_changes_neither_the_page_nor_the_exit_code(command, traces, tmp_path):
    trace, (reader, writer) = chrome.write(tmp_path, chrome.loop(9)), os.pipe()
    os.close(reader)
    line = [*parts.WHYIDLE, command, *[trace] * traces, "-o", tmp_path / "x.html"]
    done = subprocess.run(line, stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == 0
    assert (tmp_path / "x.html").stat().st_size > 5000


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_a_loop_of_links_is_bad_input(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    done = parts.whyidle("report", "loop", cwd=tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)


def test_a_newline_after_gzip_data_is_no_damage(tmp_path):
    (tmp_path / "trace.gz").write_bytes(gzip.compress(chrome.text(chrome.loop(9)).encode()) + b"\r\n")
    assert "truncated" not in [warning.code for warning in analyze(tmp_path / "trace.gz").warnings]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow fewer names")
@pytest.mark.parametrize(
    ("name", "temporary"),
    [("a?b", "t"), ("a\udcff", "t"), ("a\\b", "t"), ("*['\"", "*['\""), ("a?b", "t?"), ("n" * 250, "t?")],
    ids=["?", "not UTF-8", "backslash", "glob and quotes", "? in both", "long"],
)
@pytest.mark.thorough(after=1)
def test_outputs_of_any_name_are_written_and_read_back(tmp_path, name, temporary):
    trace, folder, scratch = (
        chrome.write(tmp_path, chrome.loop(9)),
        tmp_path / name,
        tmp_path / "tmp" / temporary,
    )
    scratch.mkdir(parents=True)
    page, db, perfetto = (folder / f"{name}.{suffix}" for suffix in ("html", "db", "gz"))
    env = os.environ | {"TMPDIR": str(scratch)}
    done = parts.whyidle("report", trace, "-o", page, "--db", db, "--perfetto", perfetto, env=env)
    assert done.returncode == 0, done.stderr
    assert (sorted(folder.iterdir()), os.listdir(scratch)) == ([db, perfetto, page], [])
    assert [analyze(each).devices[0].extent.kernels for each in (db, perfetto)] == [9, 9]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow fewer names")
def test_a_temporary_folder_that_duckdb_cannot_name_is_not_used(tmp_path, monkeypatch):
    (tmp_path / "\udcff").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "\udcff"))
    assert analyze(chrome.write(tmp_path, chrome.loop(9))).devices[0].extent.kernels == 9
