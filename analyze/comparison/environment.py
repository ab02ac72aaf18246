"""What differs between two machines, and between two profilers' settings."""

from whyidle.analyze.comparison.results import Setting
from whyidle.analyze.comparison.run import ComparedRun

# These are prefixes of keys. In each list, the keys that most often explain a difference come first.
HOST = (
    "env.CUDA_LAUNCH_BLOCKING", "torch.anomaly_detection", "torch.default_device", "torch.function_modes",
    "tensorflow.run_functions_eagerly", "cpu_quota", "speed_probe_ns", "cpu", "usable_cores", "cores", "load",
    "framework", "python", "os", "torch.num_", "tensorflow.int", "env.OMP", "env.MKL", "env.OPENBLAS",
)  # fmt: skip
GPU = (
    "gpu", "nvidia_smi.throttled_by", "nvidia_smi.other_processes", "nvidia_smi.clock", "torch.default_dtype",
    "torch.matmul", "torch.cudnn", "torch.deterministic", "cudnn", "cuda", "hip", "driver",
)  # fmt: skip
# These keys are symptoms or labels. They explain no difference, so they are listed last.
LAST = ("cpu_use_by_thread", "nvidia_smi.utilization", "nvidia_smi.memory_used", "nsys", "host")
# Readings never repeat exactly. They differ when they are this many times apart.
READINGS = {
    "speed_probe_ns": 1.15,
    "load": 1.5,
    "nvidia_smi.clock_mhz": 1.05,
    "nvidia_smi.memory_used_mib": 1.1,
}
# A capture leaves out these keys when they are not set, so in a capture a missing key means "none".
OPTIONAL = (
    "env.",
    "torch.default_device",
    "python.automatic_gc",
    "cpu_quota",
    "nvidia_smi.throttled_by",
    "nvidia_smi.other_processes",
)


def machine_differences(a: ComparedRun, b: ComparedRun, gpu_first: bool) -> list[Setting]:
    """Return the settings that differ. Settings that are known on both sides come first."""
    old, new = a.report.machine, b.report.machine
    captured = all("engine" in run.report.profiler for run in (a, b))
    order = GPU + HOST if gpu_first else HOST + GPU

    def relevance(setting: Setting) -> tuple[bool, bool, int, str]:
        rank = next((i for i, start in enumerate(order) if setting.key.startswith(start)), len(order))
        return None in (setting.a, setting.b), setting.key.startswith(LAST), rank, setting.key

    found = []
    for key in old.keys() | new.keys():
        missing = "none" if captured and key.startswith(OPTIONAL) else None
        found.append(Setting(key, old.get(key, missing), new.get(key, missing)))
    return sorted(filter(_differs, found), key=relevance)


def profiler_differences(a: ComparedRun, b: ComparedRun) -> list[Setting]:
    old, new = _profiler(a), _profiler(b)
    return [Setting(f"profiler.{key}", old[key], new[key]) for key in old if old[key] != new[key]]


def _profiler(run: ComparedRun) -> dict[str, str]:
    stated = run.report.profiler
    return {
        "format": run.report.format,
        "with_stack": "on" if run.host["function"] else "off",
        **{key: stated.get(key, "off") for key in ("record_shapes", "profile_memory")},
    }


def _differs(setting: Setting) -> bool:
    if setting.key in READINGS:
        try:
            low, high = sorted(float(value or "") for value in (setting.a, setting.b))
        except ValueError:
            return setting.a != setting.b
        return high > READINGS[setting.key] * low and high > 1
    return setting.a != setting.b
