"""Sets up everything under .parts/ and runs ruff, mypy and the tests. Arguments go to pytest.

With --thorough, the longest tests run too.

Needs only Python. With micromamba on PATH it also installs nsys and an old torch. Chromium, Firefox, sshd,
ip and g++ come from the system. A test whose part is absent skips, and says so.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PARTS = Path(os.environ.get("WHYIDLE_TEST_PARTS", ROOT / ".parts"))
CONDA_PARTS = {"nsys": ["nsight-compute=2026.1.0"], "oldtorch": ["python=3.9", "pytorch-cpu<2"]}
DEEPSPEED = "deepspeed==0.20.3"
DEEPSPEED_NEEDS = ["einops", "hjson", "msgpack", "ninja", "py-cpuinfo", "pydantic"]
TRACKERS = ["comet_ml==3.59.1", "mlflow-skinny==3.19.0", "trackio==0.47.1", "wandb==0.32.0"]
PACKAGES = ("analyze", "batch", "capture", "cli", "reports", "trials")


def run(*command):
    print("+", *command, flush=True)
    if subprocess.run(list(map(str, command)), cwd=ROOT).returncode:
        sys.exit(1)


def environment(name, *installs):
    python = PARTS / name / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        run(sys.executable, "-m", "venv", PARTS / name)
    for packages in installs:
        run(python, "-m", "pip", "install", "--quiet", *packages)
    return python


def install_trackers():
    """Apart, since Transformers uses each that it finds. pip sees the main packages, and adds the rest."""
    environment("trackers")
    main_packages, own_packages = (
        next(PARTS.glob(f"{name}/lib/*/site-packages")) for name in ("venv", "trackers")
    )
    (own_packages / "main.pth").write_text(str(main_packages))
    environment("trackers", TRACKERS)


def main():
    shutil.rmtree(ROOT / "build", ignore_errors=True)  # it would bring deleted files back
    # torch goes first and pinned, or another package would pull in a CUDA build of several gigabytes.
    python = environment("venv", ["torch==2.13.0"], [".[test]"])
    if sys.platform == "linux":
        environment("tensorflow", ["tensorflow-cpu==2.22.0"])
        # In a folder of its own: Transformers imports DeepSpeed wherever it finds it, and that prints.
        environment("venv", DEEPSPEED_NEEDS)
        if not (PARTS / "deepspeed").exists():
            environment("venv", ["--no-deps", "--target", PARTS / "deepspeed", DEEPSPEED])
        install_trackers()
        for name, packages in CONDA_PARTS.items():
            if shutil.which("micromamba") and not (PARTS / name / "conda-meta" / "history").exists():
                run(
                    "micromamba",
                    "create",
                    "--yes",
                    "--quiet",
                    "-p",
                    PARTS / name,
                    "-c",
                    "conda-forge",
                    *packages,
                )
    run(python, "-m", "ruff", "check")
    run(python, "-m", "ruff", "format", "--check")
    run(python, "-m", "mypy", *(f"--package=whyidle.{package}" for package in PACKAGES))
    # Many tests wait for a program, so two cores can run more than two. The longest ones need a core each.
    workers = 2 if "--thorough" in sys.argv else 4
    run(python, "-m", "pytest", f"--numprocesses={workers}", "--dist=worksteal", *sys.argv[1:])


if __name__ == "__main__":
    main()
