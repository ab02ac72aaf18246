import gzip
import json
from collections import Counter
from decimal import Decimal

import pytest

from tests import parts
from tests.simulator import MS, Simulator
from whyidle.analyze import Trace, analyze

pytestmark = pytest.mark.slow
SAMPLE = parts.SAMPLES / "simulated_input_bound.json.gz"


def export(source, target):
    with Trace(source) as trace:
        trace._write_perfetto(target)
        return trace.report


def read(path):
    return json.loads(path.read_text(encoding="utf-8"), parse_float=Decimal)


def assert_reads_back(source, target):
    before, after = export(source, target), analyze(target)
    assert before.devices
    assert [(d.device, d.name, d.extent) for d in after.devices] == [
        (d.device, d.name, d.extent) for d in before.devices
    ]
    assert (after.window.steps, after.window.step_ns) == (before.window.steps, before.window.step_ns)
    assert (after.simulated, after.rank) == (before.simulated, before.rank)


@pytest.mark.parametrize("name", ["input_bound.json.gz", "cpp_inference.sqlite", "keras_dqn.xplane.pb"])
def test_each_format_reads_back_with_the_same_figures(name, tmp_path):
    assert_reads_back(parts.SAMPLES / f"simulated_{name}", tmp_path / "out.json")


def test_processes_whose_correlation_ids_collide_stay_apart(tmp_path):
    assert_reads_back(parts.shared("corpus") / "nsys" / "train_before_2gpu.sqlite", tmp_path / "out.json")


def test_a_kernel_at_time_zero_and_a_time_beyond_a_double_survive(tmp_path):
    source = tmp_path / "in.json"
    kernel = '{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":%s,"dur":0.003}'
    source.write_text(f"[{kernel % '5.001'},{kernel % '20000000000000.002'}]")
    assert_reads_back(source, tmp_path / "out.json")
    first, last = sorted(e["ts"] for e in read(tmp_path / "out.json")["traceEvents"] if e["name"] == "k")
    assert last - first == Decimal("19999999999995.001")


def test_the_idle_track_holds_the_causes_and_flows_join_launches_to_work(tmp_path):
    [device] = export(SAMPLE, tmp_path / "out.json").devices
    document = read(tmp_path / "out.json")
    assert document["simulated"] is True
    idle, slices, flows = Counter(), {}, {}
    for event in document["traceEvents"]:
        place = event["pid"], event["tid"], event.get("ts")
        if event.get("cat") == "whyidle_idle":
            idle[event["name"]] += event["dur"] * 1000
        elif event["ph"] in "sf":
            flows.setdefault(event["id"], {})[event["ph"]] = place
        elif "correlation" in event["args"]:
            slices[place] = event["args"]["correlation"]
    assert idle == Counter(device.causes)
    assert len(flows) == device.extent.kernels + device.extent.memcpys
    assert all(slices[flow["s"]] == slices[flow["f"]] for flow in flows.values())


def test_any_name_survives_and_a_trace_needs_no_gpu(tmp_path):
    name = 'a "b" \\ ,\n\t\x1b \'; -- \N{SNOWMAN}'
    sim = Simulator()
    with sim.range(name):
        sim.work(MS)
    sim.save(tmp_path / "in.json")
    export(tmp_path / "in.json", tmp_path / "it's out.json")
    assert name in [event["name"] for event in read(tmp_path / "it's out.json")["traceEvents"]]


def test_the_command_compresses_by_the_files_name(tmp_path):
    done = parts.whyidle("report", SAMPLE, "--json", "--perfetto", tmp_path / "out.json.gz")
    assert done.returncode == 0, done.stderr
    assert len(json.loads(gzip.decompress((tmp_path / "out.json.gz").read_bytes()))["traceEvents"]) > 500
    assert [path.name for path in tmp_path.iterdir()] == ["out.json.gz"]
