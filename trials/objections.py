"""Changes of a program's results that a short run's numbers would not show."""

from collections.abc import Iterator

from whyidle.analyze.results.origins import Entry
from whyidle.analyze.results.wording import count
from whyidle.trials.runs import TimedRun


def about_loaders(plain: TimedRun, edited: TimedRun) -> Iterator[str]:
    for old, new in zip(plain.origins.used_loaders(), edited.origins.used_loaders(), strict=False):
        yield from _about_workers(old, new, f"shards {new.dataset}" in edited.seen)
        if old.batches and new.batches:
            before, after = old.batches * old.batch_size, new.batches * new.batch_size
            if abs(after - before) >= max(old.batch_size, new.batch_size):
                yield f"an epoch has {count(after, 'sample')}, in place of {before:,}"


def _about_workers(old: Entry, new: Entry, shards: bool) -> Iterator[str]:
    before, after = old.settings["num_workers"], new.settings["num_workers"]
    if after and not before and old.changes_as_read:
        yield (
            f"the dataset's `{old.changes_as_read}` changes as it is read, and each worker would change "
            "only a copy of its own, which is lost after the epoch"
        )
    if new.is_stream and after > max(before, 1) and not shards:
        yield "the IterableDataset never asks how many workers there are, so each would give every sample"
    if new.settings["persistent_workers"] > old.settings["persistent_workers"] and old.changes_later:
        yield f"the dataset's `{old.changes_later}` changes between epochs, and kept workers would miss that"
