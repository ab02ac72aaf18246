"""Build layers.cpp against the headers and libraries in the installed torch wheel. Linux only."""

import argparse
import os
import shutil
import subprocess
from pathlib import Path

import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-o", "--output", default="layers")
args = parser.parse_args()

home = Path(torch.__file__).parent
# NVTX is headers alone. They come with nsys, with the CUDA toolkit, and with CUDA builds of torch.
nsys = Path(os.environ.get("WHYIDLE_NSYS") or shutil.which("nsys") or ".").resolve()
places = [
    nsys.parent / "nvtx/include",
    *home.parent.glob("nvidia/*/include"),
    Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"),
    Path("/usr/include"),
]
nvtx = next((place for place in places if (place / "nvtx3/nvToolsExt.h").exists()), None)
if nvtx is None:
    parser.error("nvtx3/nvToolsExt.h was not found. Put nsys on PATH, or set WHYIDLE_NSYS or CUDA_HOME.")

libraries = ["torch_cpu", "c10", "dl", *(["torch_cuda"] if torch.version.cuda else [])]
command = [
    os.environ.get("CXX", "g++"),
    "-std=c++20",
    "-O1",
    f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
    f"-I{home / 'include'}",
    f"-I{nvtx}",
    str(Path(__file__).with_name("layers.cpp")),
    f"-L{home / 'lib'}",
    f"-Wl,-rpath,{home / 'lib'}",
    "-Wl,--no-as-needed",  # nothing names torch_cuda, but it must be loaded
    *(f"-l{library}" for library in libraries),
    f"-o{args.output}",
]
raise SystemExit(subprocess.call(command))
