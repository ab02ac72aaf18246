"""The fixes that can be put in from outside. To add one, write its file and list it here."""

from __future__ import annotations

from .autocast import Autocast
from .compile import Compile
from .cuda_graphs import CudaGraphs
from .fix import Fix
from .freeze_gc import FreezeGc
from .fused_optimizer import FusedOptimizer
from .no_anomaly_detection import NoAnomalyDetection
from .no_cudnn_benchmark import NoCudnnBenchmark
from .no_empty_cache import NoEmptyCache
from .no_gc_collect import NoGcCollect
from .no_launch_blocking import NoLaunchBlocking
from .persistent_workers import PersistentWorkers
from .pin_memory import PinMemory
from .skip import Skip
from .tf32 import Tf32
from .threads import Threads
from .workers import Workers

FIXES: dict[str, type[Fix]] = {
    fix.id: fix
    for fix in (
        Workers,
        PersistentWorkers,
        PinMemory,
        FusedOptimizer,
        Tf32,
        Autocast,
        Compile,
        CudaGraphs,
        NoCudnnBenchmark,
        NoAnomalyDetection,
        NoLaunchBlocking,
        NoEmptyCache,
        NoGcCollect,
        FreezeGc,
        Threads,
        Skip,
    )
}
