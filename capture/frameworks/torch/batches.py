"""Notes how many tensors a loader's first batches have, and how much padding. Nothing waits for a GPU."""

from __future__ import annotations

import collections
import functools
import gc
import sys
import types
from typing import Any

from ...in_process.hooking import LOOKS, BaseAgent

MOST_BATCHES, NARROWEST, MOST_NUMBERS = 8, 32, 1_000_000
MOST_PARTS = 5000
_SHARED = (type, types.ModuleType, types.FunctionType)  # these lead to the rest of the program


def watch(torch: Any, agent: BaseAgent) -> None:
    iterators, looked = torch.utils.data.dataloader._BaseDataLoaderIter, []
    fetch = iterators.__next__

    def look(iterator: Any, batch: Any) -> None:
        looked.append(widths := _widths(batch))
        agent.origins.batch_seen(iterator._dataset, _count_tensors(batch), widths)
        if not widths or len(looked) >= MOST_BATCHES:
            looked.extend([None] * MOST_BATCHES)
            agent.unpatch(LOOKS)

    @functools.wraps(fetch)
    def watched_fetch(self: Any) -> Any:
        batch = fetch(self)
        if len(looked) < MOST_BATCHES:
            agent.attempt(look, self, batch)
        return batch

    agent.patch(iterators, "__next__", watched_fetch, LOOKS)


def _count_tensors(batch: Any) -> int:
    """A batch may be an object of any class. Going by its references runs none of that class's code."""
    tensor, parts, seen = sys.modules["torch"].Tensor, [batch], {id(batch)}
    for part in parts:
        if len(parts) < MOST_PARTS and not issubclass(type(part), (tensor, *_SHARED)):
            new = {id(each): each for each in gc.get_referents(part) if id(each) not in seen}
            seen.update(new)
            parts += new.values()
    return sum(issubclass(type(part), tensor) for part in parts)


def _widths(batch: Any) -> tuple[int, int] | None:
    """The width of its first table of tokens or mask, with and without the columns that are all padding."""
    batch = vars(batch).get("data") if isinstance(batch, collections.UserDict) else batch
    if isinstance(batch, dict):
        parts = list(dict.values(batch))
    else:
        parts = list(batch) if type(batch) in (list, tuple) else [batch]
    for table in filter(_may_be_tokens, parts):
        columns = list(zip(*table.tolist()))
        return len(columns), min(_before_padding(columns), _before_padding(columns[::-1]))
    return None


def _before_padding(columns: list[tuple[int, ...]]) -> int:
    """No text is padded from its second token on. A table of labels has its zeros anywhere."""
    pad = columns[-1][0]
    if pad in columns[1]:
        return len(columns)
    return max(number for number, column in enumerate(columns, 1) if set(column) != {pad})


def _may_be_tokens(part: Any) -> bool:
    torch = sys.modules["torch"]
    if type(part) is not torch.Tensor or part.layout != torch.strided or part.is_nested or part.dim() != 2:
        return False
    is_whole = part.device.type == "cpu" and part.dtype in (torch.int64, torch.int32, torch.bool)
    return bool(is_whole and part.shape[1] >= NARROWEST and 0 < part.numel() <= MOST_NUMBERS)
