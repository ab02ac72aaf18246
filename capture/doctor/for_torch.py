"""What `whyidle doctor` asks of torch, and what the answers mean."""

from __future__ import annotations

from typing import Any

from .probe import LIMITED, MISSING, OK, Check, is_older


def probe() -> dict[str, Any]:
    import torch

    facts = {
        "version": torch.__version__,
        "cuda": torch.version.cuda or getattr(torch.version, "hip", None),
        "gpu": torch.cuda.is_available(),
        "profiler": getattr(torch.autograd, "kineto_available", lambda: False)(),
        "cupti": False,
    }
    if facts["gpu"] and facts["profiler"]:  # a build may claim CUPTI and still record nothing, so try it
        kinds = torch.profiler.ProfilerActivity
        ones = torch.ones(1024, device="cuda")
        with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profile:
            for _ in range(10):
                ones += 1
            torch.cuda.synchronize()
        facts["cupti"] = any(
            event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events()
        )
    return facts


def check(facts: dict[str, Any]) -> Check:
    version = facts["version"]
    if is_older(version, (1, 9)):
        return Check(MISSING, "torch", f"{version} is older than 1.9", "Use --engine nsys, or upgrade torch.")
    if not facts["cuda"]:
        remedy = "To use a GPU, install a CUDA build: https://pytorch.org/get-started/locally/"
        return Check(LIMITED, "torch", f"{version} has no CUDA: records the host's side only", remedy)
    if not facts["gpu"]:
        remedy = f"Check CUDA_VISIBLE_DEVICES, and that the driver is new enough for CUDA {facts['cuda']}."
        return Check(LIMITED, "torch", f"{version} sees no GPU: records the host's side only", remedy)
    if not facts["cupti"]:
        remedy = "Use --engine nsys, or upgrade torch (Windows builds have CUPTI from about 2.7)."
        return Check(
            LIMITED, "torch", f"{version} recorded no kernel in a trial: CUPTI is absent or fails", remedy
        )
    return Check(OK, "torch", f"{version} recorded kernels in a trial")
