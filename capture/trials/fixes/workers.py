"""Loads batches in worker processes."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any

from .fix import whole_number
from .loaders import LoaderFix


class Workers(LoaderFix):
    id, title, keyword = "workers", "{} loader workers", "num_workers"
    code = "DataLoader(..., num_workers={})"
    caution = "Workers get a copy of the dataset, so what its code stores there is lost after each epoch."
    changes_draws = True
    takes = staticmethod(whole_number)

    @staticmethod
    def values(cores: int) -> list[str]:
        """Workers that wait for a disk need no core."""
        first = min(max(cores, 2), 8)
        return [str(first * times) for times in (1, 2, 4)]

    def change(self, loader: Any) -> bool:
        if loader.num_workers == int(self.value):
            self.why_no_effect = f"the DataLoader has {self.value} workers already"
            return False
        if _repeats_samples(loader):
            self.why_no_effect = (
                "the IterableDataset does not shard, so each worker would repeat every sample"
            )
            return False
        vars(loader).update(num_workers=int(self.value), prefetch_factor=loader.prefetch_factor or 2)
        return True


def _repeats_samples(loader: Any) -> bool:
    """A dataset that shards asks which worker it is in. If it does that wrongly, the losses show it."""
    dataset = loader.dataset
    if not isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset):
        return False
    # Accelerate wraps the user's dataset in one of its own.
    datasets = (dataset, getattr(dataset, "dataset", None))
    methods = [each for one in datasets for kind in type(one).__mro__ for each in vars(kind).values()]
    codes = [each.__code__ for each in (*methods, loader.worker_init_fn) if isinstance(each, FunctionType)]
    return not any("get_worker_info" in code.co_names for code in codes)
