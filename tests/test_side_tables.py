"""What only some traces record: shapes, grids, device properties, collectives, clock and framework."""

import gzip

import duckdb
import pytest

from tests import parts
from tests.chrome import call, event, kernel, loop, write
from whyidle.analyze import Trace, analyze
from whyidle.analyze.storage.asking import as_rows

pytestmark = pytest.mark.slow

NEW_TABLES = ["raw_op_inputs", "raw_inputs", "raw_kernel_grids", "raw_collectives"]
INPUTS = {"Input Dims": [[8, 16], [16, 4]], "Input type": ["float", "float"], "Concrete Inputs": ["", ""]}
COLLECTIVE = {"Collective name": "allreduce", "In msg nelems": 10, "Out msg nelems": 10, "dtype": "Float"}


def rows(trace, query):
    return trace._query(query, as_rows)[1]


@pytest.fixture
def detailed(tmp_path):
    events = [
        event("cpu_op", "aten::mm", 0, 30, **INPUTS),
        call(20, 5, 1),
        kernel(28, 4, 1, grid=[2, 3, 4], block=[128, 1, 1], **{"est. achieved occupancy %": 25}),
        event("cpu_op", "record_param_comms", 40, 30, **COLLECTIVE, **{"Group size": 2}),
    ]
    gpu = {
        "id": 0,
        "name": "G",
        "computeMajor": 8,
        "computeMinor": 6,
        "numSms": 82,
        "totalGlobalMem": 1 << 34,
    }
    return write(tmp_path, events, deviceProperties=[gpu], baseTimeNanoseconds=1_790_857_026_000_000_001)


@pytest.mark.parametrize("through_db", [False, True])
def test_a_torch_trace_fills_them(tmp_path, detailed, through_db):
    with Trace(detailed) as trace:
        trace.save(tmp_path / "a.db")
    with Trace(tmp_path / "a.db" if through_db else detailed) as trace:
        assert rows(trace, "SELECT shapes, types FROM raw_op_inputs JOIN raw_inputs USING (inputs_id)") == [
            ("[[8,16],[16,4]]", '["float","float"]')
        ]
        assert rows(trace, "FROM raw_kernel_grids")[0][2:] == (1, 2, 3, 4, 128, 1, 1, 25)
        assert rows(trace, "FROM raw_device_properties") == [(0, 8, 6, 82, 1 << 34)]
        assert rows(trace, "FROM raw_collectives")[0][4:] == ("allreduce", 10, 10, "Float", None, 2)


def test_odd_values_lose_no_event(tmp_path):
    odd = {"grid": "wide", "block": [1 << 40], "Input Dims": 7, "Group size": "many", "dtype": {"a": 1}}
    gpu = {"id": 0, "name": "G", "computeMajor": "nine", "numSms": 1 << 62}
    events = [event("cpu_op", "aten::mm", 0, 30, **odd), call(20, 5, 1), kernel(28, 4, 1, **odd)]
    report = analyze(write(tmp_path, events, deviceProperties=[gpu], baseTimeNanoseconds=[]))
    assert (report.devices[0].extent.linked_kernels, report.ops[0].name) == (1, "aten::mm")


@pytest.mark.parametrize(
    ("name", "properties"),
    [("nsys/lm_graph_a100.sqlite", (8, 0, 108)), ("xla/tensorflow_8gpu.xplane.pb", (7, 0, 80))],
)
def test_other_formats_fill_them(name, properties):
    with Trace(parts.shared(f"corpus/{name}")) as trace:
        assert rows(trace, "FROM raw_device_properties")[0][1:4] == properties
        assert rows(trace, "SELECT min(grid_x * block_x) > 0 FROM raw_kernel_grids") == [(True,)]


def test_format_1_opens_with_them_empty_and_is_saved_in_the_newest_format(tmp_path):
    old = parts.ROOT / "tests/stored/simulated_format_1.duckdb.gz"
    with Trace(old) as trace:
        assert [rows(trace, f"FROM {table}") for table in NEW_TABLES] == [[]] * len(NEW_TABLES)
        trace.save(tmp_path / "new.db")
    (tmp_path / "old.db").write_bytes(gzip.decompress(old.read_bytes()))
    with duckdb.connect(tmp_path / "new.db", config={"autoinstall_known_extensions": False}) as new:
        assert new.execute("FROM whyidle").fetchall() == [(4,)]
        new.execute(f"ATTACH '{tmp_path / 'old.db'}' AS old (READ_ONLY)")
        for (table,) in new.execute("SELECT name FROM (SHOW ALL TABLES) WHERE database = 'old'").fetchall():
            if table.startswith("raw_"):
                assert new.execute(f"FROM {table}").fetchall() == new.execute(f"FROM old.{table}").fetchall()


def test_with_no_gpu_the_steps_are_those_of_device_minus_one(tmp_path):
    with Trace(write(tmp_path, loop(9)[::3])) as trace:
        assert rows(trace, "SELECT DISTINCT device FROM steps JOIN step_parts USING (device, step)") == [
            (-1,)
        ]
