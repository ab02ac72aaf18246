"""Has a loader put its batches in pinned memory, from which copies are faster."""

from __future__ import annotations

from typing import Any

from .fix import uses_gpu
from .loaders import LoaderFix


class PinMemory(LoaderFix):
    id, title, keyword = "pin_memory", "pinned memory", "pin_memory"
    code = "DataLoader(..., pin_memory=True)"

    def change(self, loader: Any) -> bool:
        if loader.pin_memory or not uses_gpu():
            self.why_no_effect = "the DataLoader pins its batches already, or the program uses no GPU"
            return False
        vars(loader)["pin_memory"] = True
        return True
