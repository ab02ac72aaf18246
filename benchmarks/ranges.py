"""What an annotation costs when nothing is recording. Exits with 1 if a range takes a microsecond or more."""

import platform
import sys
import timeit

from whyidle.capture import annotate, step

CALLS, REPEATS = 100_000, 15


def plain():
    pass


CASES = {
    "with annotate(name)": ("with annotate('name'): pass", "pass"),
    "decorated call": ("decorated()", "plain()"),
    "step()": ("step()", "pass"),
}
NAMES = {"annotate": annotate, "step": step, "plain": plain, "decorated": annotate("name")(plain)}


def nanoseconds(statement):
    return min(timeit.repeat(statement, globals=NAMES, number=CALLS, repeat=REPEATS)) / CALLS * 1e9


def measure(title):
    costs = {name: nanoseconds(statement) - nanoseconds(bare) for name, (statement, bare) in CASES.items()}
    print(title)
    for name, cost in costs.items():
        print(f"  {name:<22}{cost:5.0f} ns")
    return max(costs.values())


print(
    f"Python {platform.python_version()}; best of {REPEATS} runs of {CALLS:,} calls, less the bare statement"
)
worst = measure("no framework imported")
for framework in ("torch", "jax", "tensorflow"):
    try:
        version = __import__(framework).__version__
    except ImportError:
        continue
    worst = max(worst, measure(f"{framework} {version} imported"))
sys.exit(worst >= 1000)
