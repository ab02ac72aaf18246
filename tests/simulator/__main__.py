"""Make sample_traces/ again: python -m tests.simulator"""

from pathlib import Path

from tests.simulator.samples import SAMPLES

for name, program in SAMPLES.items():
    path = program().save(Path(__file__).resolve().parents[2] / "sample_traces" / name)
    print(f"{path.stat().st_size:>8,} {name}")
