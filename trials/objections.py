"""Changes of a program's results that a short run's numbers would not show."""

import math
from collections.abc import Iterator

import numpy as np

from whyidle.analyze.results.origins import Entry, Stack
from whyidle.analyze.results.wording import count, listing
from whyidle.trials.copies import Copies, may_be_shared
from whyidle.trials.runs import TimedRun, have_same_draws
from whyidle.trials.writing.draft import Program

PART = 24  # this many of the witness's weights in a row are most of one tensor
ROUNDING_OF_STEP = 2e-7  # this share of a weight is its last digit, which a step may or may not change
SCHEDULED = ("lr", "momentum", "betas")


def to_edit(plain: TimedRun, edited: TimedRun, program: Program) -> Iterator[str]:
    """`program` has the edited files."""
    yield from _about_schedules(plain, edited)
    yield from _about_optimizers(plain, edited)
    yield from _about_loaders(plain, edited, program)
    if any(_has_frozen_part(plain, edited, name) for name in plain.first_weights):
        yield "some weights that the plain program trains now stay as they are"
    if plain.collects and not edited.collects and not program.mentions(r"\bcollect\("):
        yield (
            "the garbage collector is off and nothing calls it, so objects that refer to each other would "
            "fill the memory"
        )


def _about_schedules(plain: TimedRun, edited: TimedRun) -> Iterator[str]:
    """A schedule that is not stepped, or has another length, hardly changes the first steps."""
    for name, old in plain.schedules.items() if plain.stock_step == edited.stock_step else ():
        new = edited.schedules.get(name, old)
        may_skip = edited.is_half and name.endswith(".last_epoch") and new > 0  # as for steps that overflow
        if new != old and not may_skip:
            yield f"the learning rate has another schedule: `{name}` is {new:g}, in place of {old:g}"


def _about_optimizers(plain: TimedRun, edited: TimedRun) -> Iterator[str]:
    """A schedule may follow the results, which chance moves, or wait after an overflow in 16 bits."""
    may_move = not have_same_draws(plain, edited) or edited.is_half
    for name, old in plain.optimizers.items() if plain.stock_step == edited.stock_step else ():
        new = edited.optimizers.get(name, old)
        is_same = len(new) == len(old) and all(map(math.isclose, new, old))
        if not is_same and not (may_move and name in SCHEDULED):
            now, before = (listing([f"{value:.9g}" for value in values], 3) for values in (new, old))
            yield f"the optimizer's `{name}` is {now} after {plain.stock_step:,} steps, in place of {before}"


def _has_frozen_part(plain: TimedRun, edited: TimedRun, model: str) -> bool:
    """A usual weight does not show that, if most of the model is still trained."""
    tables = plain.first_weights, plain.weights, edited.first_weights, edited.weights
    first, last, edited_first, edited_last = weights = [np.array(table.get(model, [])) for table in tables]
    if len(set(map(len, weights))) > 1 or len(first) < PART or plain.stock_step != edited.stock_step:
        return False
    moved = ~np.isclose(first, last, rtol=ROUNDING_OF_STEP * plain.stock_step, atol=0)
    moved_in_part = np.convolve(moved, np.ones(PART), "valid")
    moves_in_part = np.convolve(edited_first != edited_last, np.ones(PART), "valid")
    return bool(((moved_in_part >= PART / 2) & (moves_in_part == 0)).any())


def _about_loaders(plain: TimedRun, edited: TimedRun, program: Program) -> Iterator[str]:
    if _augments(plain) and not _augments(edited) and edited.loop_draws is False:
        yield (
            "the dataset drew random numbers for each batch, and now nothing does, so every epoch would get "
            "the same augmented samples"
        )
    for old, new in zip(plain.origins.used_loaders(), edited.origins.used_loaders(), strict=False):
        yield from _about_workers(old, new, f"shards {new.dataset}" in edited.seen)
        yield from _about_later_changes(old, new, program, edited.origins.loop)
        if plain.losses and old.sampler_of_steps:
            yield from _about_later_epochs(old, new, edited)
        if old.batches and new.batches:
            before, after = old.batches * old.batch_size, new.batches * new.batch_size
            if abs(after - before) >= max(old.batch_size, new.batch_size):
                yield f"an epoch has {count(after, 'sample')}, in place of {before:,}"


def _augments(run: TimedRun) -> bool:
    return any(_generators("draws", loader, run) for loader in run.origins.used_loaders())


def _generators(verb: str, loader: Entry, run: TimedRun) -> set[str]:
    """capture/trials/draws.py explains the verbs."""
    return {line.split()[-1] for line in run.seen if line.startswith(f"{verb} {loader.dataset} ")}


def _about_later_epochs(old: Entry, new: Entry, edited: TimedRun) -> Iterator[str]:
    """The first epoch's samples are right, and a short run sees no other."""
    if "Random" in old.sampler_of_steps and new.sampler_of_steps == "SequentialSampler":
        yield "the DataLoader no longer shuffles, so every epoch would have the same batches"
    drawn = _generators("draws", new, edited)
    if drawn and old.draws_again and new.draws_again is False:
        yield "the dataset now keeps each sample as it was first augmented, so every epoch would get the same"
    has_new_workers = new.settings["num_workers"] and not new.settings["persistent_workers"]
    if has_new_workers and not old.settings["num_workers"] and drawn & _generators("repeats", new, edited):
        yield (
            "`worker_init_fn` gives the workers the same seeds in every epoch, so each would get the same "
            "random numbers. Let it seed from `torch.initial_seed()`"
        )


def _about_workers(old: Entry, new: Entry, shards: bool) -> Iterator[str]:
    before, after = old.settings["num_workers"], new.settings["num_workers"]
    if after and not before and old.changes_as_read:
        yield (
            f"the dataset's `{old.changes_as_read}` changes as it is read, and each worker would change "
            "only a copy of its own, which is lost after the epoch"
        )
    if after > max(before, 1) and old.shared_file:
        yield (
            f"the dataset's `{old.shared_file}` is opened before the workers start, so they would share one "
            "position in it and read each other's bytes. Open it when the first sample is read"
        )
    if after and not before and old.shared_connection:
        yield (
            f"the dataset's `{old.shared_connection}` is a connection to a database, which the workers would "
            "share with the main process. Open it when the first sample is read"
        )
    if new.is_stream and after > max(before, 1) and not shards:
        yield "the IterableDataset never asks how many workers there are, so each would give every sample"
    if new.settings["persistent_workers"] > old.settings["persistent_workers"] and old.changes_later:
        yield f"the dataset's `{old.changes_later}` changes between epochs, and kept workers would miss that"


def _about_later_changes(old: Entry, new: Entry, program: Program, at_step: Stack) -> Iterator[str]:
    gets_workers = new.settings["num_workers"] and not old.settings["num_workers"]
    keeps_workers = new.settings["persistent_workers"] > old.settings["persistent_workers"]
    if not (gets_workers or keeps_workers) or may_be_shared(program):
        return
    copies = Copies(program, new)
    for change in copies.missed(at_step, keeps_workers):
        yield f"{change}, which the {'kept ' * keeps_workers}workers' copies of the dataset would miss"
    for reading in copies.lost() if gets_workers else ():
        yield f"{reading}, which each worker would fill only in its own copy of the dataset"
