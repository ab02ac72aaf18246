"""The rules that keep the layout readable."""

import re
import subprocess
import sys

import duckdb
import pytest

from tests.chrome import call, kernel, loop, write
from tests.parts import ROOT
from whyidle.analyze import analyze, events
from whyidle.analyze.storage.database import Database

SQL_FILES = sorted(ROOT.glob("analyze/**/*.sql"))


def files_with(pattern, *folders):
    files = (file for folder in folders for file in (ROOT / folder).rglob("*.py"))
    return [file.name for file in files if re.search(pattern, file.read_text(encoding="utf-8"))]


def test_only_trace_touches_its_database():
    assert files_with(r"\._db\b", "analyze", "batch", "reports", "cli") == ["trace.py"]
    assert files_with(r"storage\.database|duckdb|\.sql\(", "reports") == []


def tables_in(text):
    """Those that an SQL file reads or fills, and those that it creates."""
    bare = re.sub(r"'[^']*'|--[^\n]*", lambda found: "''" * found[0].startswith("'"), text)
    name, alias = r"[a-z_][\w.]*\b(?!\()", r"(?: (?:AS )?[a-z]\w*)?"
    reads = rf"(?<!DISTINCT )(?:FROM|JOIN|INTO|UPDATE) ({name}{alias}(?:, {name}{alias})*)"
    used = set()
    for statement in " ".join(bare.split()).split(";"):
        own = set(re.findall(r"(\w+) (?:\([\w, ]+\) )?AS (?:(?:NOT )?MATERIALIZED )?\(", statement))
        lists = re.findall(reads, statement)
        used |= {table.split()[0] for tables in lists for table in tables.split(", ")} - own
    creates = r"CREATE (?:OR REPLACE )?(?:TEMP )?(?:TABLE|VIEW) (?:IF NOT EXISTS )?([\w.]+)"
    return used, set(re.findall(creates, bare))


@pytest.mark.parametrize("file", SQL_FILES, ids=lambda file: file.name)
def test_an_sql_file_lists_the_tables_that_it_needs(file):
    text = file.read_text(encoding="utf-8")
    head = " ".join(text.split("\n\n")[0].replace("--", "").split())
    needs = re.search(r"Needs: (.*?)\. Makes: ", head)[1]
    used, created = tables_in(text)
    assert set(needs.split(", ")) - {"nothing"} == used - created
    assert "getvariable" not in text


def test_the_tables_of_a_statement_are_found():
    text = """CREATE VIEW made AS WITH near AS (FROM first f, second) -- FROM comment
        SELECT a IS DISTINCT FROM b, ' FROM text' FROM near JOIN schema.third USING (id), unnest(list);"""
    assert tables_in(text) == ({"first", "second", "schema.third"}, {"made"})


def test_a_value_that_is_read_too_early_is_an_error():
    db = Database()
    with pytest.raises(duckdb.CatalogException):
        db.connection.execute("SELECT window_start()")
    db.connection.execute("CREATE TABLE bounds AS SELECT -5 AS window_start")
    db.publish("bounds")
    assert db.connection.execute("SELECT window_start()").fetchall() == [(-5,)]
    db.close()


def test_a_conversion_error_of_ours_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "link", lambda db: db.connection.execute("SELECT 'x'::INTEGER"))
    with pytest.raises(duckdb.ConversionException):
        analyze(write(tmp_path, loop(3)))


def test_copies_of_impossible_size_overflow_nothing(tmp_path):
    copy = {"name": "Memcpy HtoD (Pageable -> Device)", "cat": "gpu_memcpy", "bytes": 2**63 - 1}
    copies = [call(0, 5, 1), kernel(9, 5, 1, **copy), call(20, 5, 2), kernel(29, 5, 2, **copy)]
    assert analyze(write(tmp_path, copies)).kernels[0].bytes is None


@pytest.mark.thorough
def test_any_module_of_the_analysis_can_be_the_first_to_load():
    """The package loads nothing ahead, so a circle of imports would fail from some starting points only."""
    each_as_the_first = """if True:
        import importlib, sys
        for name in sys.argv[1:]:
            for loaded in [each for each in sys.modules if each.startswith("whyidle.")]:
                del sys.modules[loaded]
            importlib.import_module(name)"""
    files = (file.relative_to(ROOT).with_suffix("") for file in ROOT.glob("analyze/**/*.py"))
    names = [".".join(["whyidle", *file.parts]).removesuffix(".__init__") for file in files]
    assert (
        len(names) > 100 and subprocess.run([sys.executable, "-c", each_as_the_first, *names]).returncode == 0
    )


def test_the_public_names_are_listed_and_found():
    package = sys.modules["whyidle.analyze"]
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
    assert set(package.__all__) <= set(dir(package)) and not hasattr(package, "TABLES")
