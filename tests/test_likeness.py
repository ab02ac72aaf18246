"""Whether two runs have the same results: on made-up numbers, and on real losses from an H100."""

import json
import math
import random

import msgspec
import pytest

from tests import parts
from whyidle.trials import likeness, wording
from whyidle.trials.runs import TimedRun


def run_of(losses, **more):
    return TimedRun(1, steps=10, losses=[tuple(each) for each in losses], **more)


def curve(seed=0, noise=0.0, factor=lambda step: 1, **more):
    chance = random.Random(seed)
    return run_of(
        [(step, factor(step) * (1 + chance.gauss(0, noise)) / step**0.5) for step in range(1, 61)], **more
    )


def results(edited, plain=None, **more):
    return likeness.compare(plain or curve(), edited, **more).results


def test_with_the_same_random_numbers_only_rounding_is_allowed():
    assert results(run_of(curve().losses[:40])) == "identical"
    assert results(run_of([])) == results(run_of(curve().losses[:3])) == "unknown"
    assert results(curve(1, 1e-5)) == "close"
    assert results(curve(1, 0.01)) == results(curve(1, 0.01), redraws=[curve(2, 0.1)]) == "different"
    assert results(curve(1, 0.01), repeats=[curve(2, 0.01)]) == "close"
    assert results(curve(1, 0.01, is_half=True)) == results(curve(1, 0.01), rounding=0.05) == "close"
    assert results(curve(factor=lambda _: 65536)) == "identical" != results(curve(factor=lambda _: 2))
    late = likeness.compare(curve(), curve(factor=lambda step: 1.1 if step > 50 else 1), [curve()])
    assert late.is_final and late.reason.startswith("the loss differs from step 51 on")


def test_other_random_numbers_excuse_noise_but_no_shift():
    def noisy(seed, factor=lambda _: 1):
        plain, redraws = curve(0, 0.1), [curve(1, 0.1), curve(2, 0.1)]
        return results(curve(seed, 0.1, factor, draws=[1]), plain, redraws=redraws)

    assert all(noisy(seed) == "close" for seed in range(3, 200))
    assert noisy(3, lambda _: 1.35) == noisy(3, lambda step: math.nan if step == 60 else 1) == "different"


@pytest.mark.parametrize(
    ("sample", "reason"),
    [
        (lambda chance, number: chance.gauss(0, 1), "it draws other random numbers"),
        (
            lambda chance, number: random.Random(number % 120).gauss(0, 1),
            "120 distinct samples, in place of 480",
        ),
        (lambda chance, number: random.Random(number // 2).gauss(0, 1), "240 distinct samples"),
        (lambda chance, number: chance.gauss(0, 0.2), "is fed other data"),
        (lambda chance, number: chance.gauss(1.2, 1), "is fed other data"),
    ],
)
def test_other_random_numbers_do_not_excuse_other_data(sample, reason):
    def fed(seed, sample=lambda chance, _: chance.gauss(0, 1), **more):
        chance = random.Random(seed)
        rows = [(step, [sample(chance, 8 * step + at) for at in range(8)]) for step in range(1, 61)]
        return curve(seed, 0.1, fed=rows, **more)

    assert reason in likeness.compare(fed(0), fed(3, sample, draws=[1]), [], [fed(1), fed(2)]).reason


@pytest.mark.parametrize("rare", [0.5, 0.05])
@pytest.mark.parametrize("drift", [0, 0.3])
def test_other_random_numbers_do_not_excuse_labels_that_are_mixed_up(rare, drift):
    """The model has learnt only how rare a label is, so the loss shows nothing."""
    labels = [random.Random(row).random() < rare for row in range(5000)]

    def trained(seed, is_mixed=False, scale=1, **more):
        chance = random.Random(seed)
        rows = [chance.randrange(5000) for _ in range(3000)]
        targets = [chance.choice(labels) if is_mixed else labels[row] for row in rows]
        pulls = [scale * (rare * (1 + chance.gauss(0, drift)) - target) for target in targets]
        return curve(seed, 0.1, pulls=list(zip(rows, pulls, strict=True)), **more)

    plain, redraws = trained(0), [trained(1), trained(2)]
    for seed in range(3, 23):
        assert results(trained(seed, scale=1024, draws=[1]), plain, redraws=redraws) == "close"
        assert "mixed up" in likeness.compare(plain, trained(seed, True, draws=[1]), [], redraws).reason


def test_a_gain_is_per_sample_only_if_the_batch_has_really_changed():
    plain, reshaped = (curve(fed=[(1, [0.0] * rows)]) for rows in (8, 64))
    larger = curve(1, 0.1, fed=reshaped.fed)
    found = [likeness.compare(plain, each) for each in (reshaped, larger)]
    assert [(each.results, each.samples_times) for each in found] == [("identical", 1), ("different", 8)]


def test_a_graph_of_the_whole_step_is_judged_by_its_weights():
    plain = curve(first_weights={"": [0.0, 1.0, 2.0]}, weights={"": [0.1, 1.1, 2.1]}, stock_step=60)
    graphed = msgspec.structs.replace(plain, losses=plain.losses[:3])
    frozen = msgspec.structs.replace(graphed, weights={"": [0.09, 1.09, 2.09]})
    assert results(graphed, plain) == "identical"
    assert (
        likeness.compare(plain, frozen).reason == "the weights differ after 60 steps, by 10% of their update"
    )


# These changes give the program other random numbers, which a second plain run does not show.
OTHER_DRAWS = ("actor_critic on_cpu", "lightning_resnet workers", "mingpt cuda_graphs")


def test_real_losses_from_a_gpu():
    found, files = {}, sorted(parts.shared("field/runs").glob("*.json"))
    for file in files:
        runs = {name: run_of(losses) for name, losses in json.loads(file.read_bytes()).items()}
        plain, again = runs.pop("plain"), runs.pop("#again")
        assert results(again, plain, repeats=[again]) in ("identical", "close")
        for name, run in runs.items():
            rounding = 0.05 if "autocast" in name else 0.02 if "tf32" in name else 0
            found[f"{file.stem} {name}"] = results(run, plain, repeats=[again], rounding=rounding)
        # A fault of 1% is caught wherever the GPU's own noise is well below that.
        off = run_of([(step, 1.01 * loss) for step, loss in again.losses])
        assert results(off, plain, repeats=[again]) == "different" or file.stem == "lightning_resnet"
    assert len(found) > 40
    for name, result in found.items():
        if "@graph" in name or "@static" in name:  # three losses, and no weights
            assert result == "unknown", name
        else:
            assert (result == "different") == name.startswith(OTHER_DRAWS) and result != "unknown", name


def validating(rows, output=math.sin, width=1, **more):
    return curve(evaluations=[(5, width, [row], [output(row)]) for row in rows], **more)


@pytest.mark.parametrize("seed", range(20))
def test_a_validation_may_take_other_batches_but_not_give_other_outputs(seed):
    chance = random.Random(seed)
    rows = [chance.choice([chance.gauss(0, 9), chance.randrange(50)]) for _ in range(200)]
    plain, some = validating(rows), chance.sample(rows, 40)

    def checked(edited, repeat=plain):
        found = likeness.with_validation(likeness.compare(plain, edited), plain, edited, [repeat])
        return "unchecked" if found.validation_is_unchecked else found.results

    in_another_form = validating([2 * row for row in rows], lambda row: math.sin(row / 2))
    assert checked(plain) == checked(validating(some)) == checked(in_another_form) == "identical"
    assert (
        checked(validating(some, math.cos)) == checked(validating([row + 0.5 for row in rows])) == "different"
    )
    assert checked(validating(rows, math.cos, width=2)) == checked(curve()) == "unchecked"
    assert checked(curve(evaluations=[(5, 1, [1, 2, 3], rows)])) == "unchecked"
    assert checked(validating(rows, math.cos), repeat=validating(rows, math.tanh)) == "unchecked"


@pytest.mark.parametrize(
    ("found", "plain", "told"),
    [
        ({}, {}, None),
        ({"draws_differ": True}, {}, "only on average"),
        ({"validation_is_unchecked": True}, {}, "validation could not be compared"),
        ({}, {"loads_first": True}, "the length of an epoch was not checked"),
        ({}, {"outputs": [(1, [0.5])]}, "not what the program makes of them"),
    ],
)
def test_what_could_not_be_checked_is_told(found, plain, told):
    said = wording.unchecked([], likeness.Likeness("close", "", **found), curve(**plain), curve())
    assert [told in each for each in said] == [True] * bool(told)
