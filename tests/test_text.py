"""Names and tables on a terminal."""

import random
import re

import pytest

from whyidle.analyze.diagnosis.places import in_plain_words
from whyidle.analyze.results.wording import brief
from whyidle.reports.text import WIDTH, as_table, wrap


def words(text):
    return set(re.findall(r"[A-Za-z0-9]+", text))


@pytest.mark.parametrize("seed", range(20))
def test_no_name_is_cut_within_a_word(seed):
    chance = random.Random(seed)
    pieces = ("model", "Attention", "v2", "forward", "elementwise")
    name = "".join(chance.choice(pieces) + chance.choice(["_", "/", "::", "."]) for _ in range(40))
    limit = chance.randrange(24, 120)
    assert len(brief(name, limit)) <= limit + 3
    assert set() < words(brief(name, limit)) <= words(name)
    wrapped = wrap(f"in {name}", "Where: ")
    assert words(wrapped) <= words(name) | {"Where", "in"}
    assert max(map(len, wrapped.splitlines())) <= WIDTH


def test_a_name_of_one_word_is_still_shortened():
    assert brief("x" * 500, 30) == "x" * 10 + "..." + "x" * 20


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", "the loop over the DataLoader"),
        ("Optimizer.step#AdamW.step", "AdamW.step"),
        (
            "autograd::engine::evaluate_function: torch::autograd::AccumulateGrad",
            "the backward pass's AccumulateGrad",
        ),
        ("my Optimizer.step#SGD.step", "my Optimizer.step#SGD.step"),
    ],
)
def test_a_frameworks_own_names_are_put_in_plain_words(name, plain):
    assert in_plain_words(name) == plain


def test_a_table_shortens_its_names_and_never_its_numbers():
    rows = [("long_name_" * 50, 1234567890123), ("short", 5)]
    lines = as_table(["name", "ns"], rows, 60).splitlines()
    assert (len(lines), max(map(len, lines))) == (3, 60)
    assert lines[1].endswith(" 1234567890123")
    assert rows[0][0] in as_table(["name", "ns"], rows)


def test_a_table_of_too_many_columns_gives_each_value_a_line():
    header = [f"column_{n}" for n in range(20)]
    lines = as_table(header, [range(20)], 60).splitlines()
    assert [line.split() for line in lines] == [[f"column_{n}", str(n)] for n in range(20)]
