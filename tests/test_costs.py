"""CPU time by name: what counts as waiting, who calls what, and modules by type."""

import pytest

from tests import chrome
from tests.chrome import event
from tests.simulator import US, Simulator
from whyidle.analyze import Trace, analyze
from whyidle.analyze.storage.asking import as_rows


@pytest.mark.parametrize(
    "asleep",
    [
        [("monitor.py(3): watch", 0, 1000)],  # since before the recording
        [("monitor.py(3): watch", 0, 1000), ("<built-in function sleep>", 1, 998)],
        [("monitor.py(3): watch", 0, 1000), ("threading.py(359): wait", 1, 600)],
    ],
)
def test_a_sleeping_thread_is_not_the_top_function(asleep, tmp_path):
    main = [event("python_function", "train.py(1): main", 0, 1000), *chrome.loop(10)]
    other = [event("python_function", *frame, tid=2) for frame in asleep]
    report = analyze(chrome.write(tmp_path, main + other))
    assert report.functions[0].name == "train.py(1): main"
    watch = next(each for each in report.functions if each.name.endswith("watch"))
    assert watch.host_ns == report.functions[0].host_ns
    assert watch.cpu_ns < watch.host_ns / 2


def test_modules_of_one_type_are_counted_once_where_they_nest(tmp_path):
    sim = Simulator()
    with sim.step(), sim.frame("train.py(1): main"), sim.module("Sequential_0"):
        for n in (1, 2):
            with sim.module(f"Sequential_{n}"):
                sim.op("aten::mm", 100 * US)
    sim.save(tmp_path / "trace.json")
    with Trace(tmp_path / "trace.json") as trace:
        assert trace._query("SELECT name, calls, device_ns FROM module_types", as_rows)[1] == [
            ("Sequential", 3, 200 * US)
        ]
        callers = {each.name: each.caller for each in trace.report.ops + trace.report.modules}
    assert callers["aten::mm"] == "nn.Module: Sequential"
    assert callers["nn.Module: Sequential_0"] == "train.py(1): main"
