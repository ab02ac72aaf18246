import collections
import os
import signal
from pathlib import Path

import pytest

# A shell starts a background job with Ctrl-C ignored, and the programs that the tests interrupt would inherit
# that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the tests that are marked `thorough`")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--thorough"):
        return
    cases, left_out = collections.Counter(), set()
    for item in items:
        if marker := item.get_closest_marker("thorough"):
            cases[item.function] += 1
            if cases[item.function] > marker.kwargs.get("after", 0):
                left_out.add(item)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test that is marked `alone` waits for the other workers' tests to end, and they wait for it.

    Any two files that all workers can open serve as the locks.
    """
    if os.name == "nt":
        return (yield)
    import fcntl

    with open(__file__) as machine, open(Path(__file__).with_name("run.py")) as queue:
        fcntl.flock(queue, fcntl.LOCK_EX)  # so that no later test gets ahead of one that waits
        fcntl.flock(machine, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        try:
            return (yield)
        finally:
            fcntl.flock(machine, fcntl.LOCK_UN)  # a process that the test forked may still have the file open


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI only GPU tests may skip: any other skip means that a part was not installed."""
    report = yield
    skipped = report.skipped and not hasattr(report, "wasxfail")
    if skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
