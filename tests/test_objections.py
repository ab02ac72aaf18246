"""Changes that come too late for a trial to see. test_edits.py explains the marks in the programs."""

import msgspec
import pytest

from tests.test_edits import NAME, program_of
from whyidle.trials import objections
from whyidle.trials.runs import TimedRun

PROGRAM = """
class Rows(Dataset):
    def harder(self):
        self.noise += 1
    def close(self):
        self.file.close()
    def __getitem__(self, index):
        row = np.ones(self.args.size) * [each for each in self.data[index]]
        {reading}
        return row.size + row["label"] * self.noise * SCALE * self.settings["crop"], self.labels[index]
class Meter:
    def add(self, value):
        self.noise = value
def upload(batch, labels):
    batch["label"] = labels[0] = batch["label"].cuda()
def blur(samples):
    samples.noise = 1
def double():
    global SCALE
    SCALE *= 2
loader = DataLoader(rows)  #L
for epoch in range(99):
    {between}
    for batch in loader:  #U
        model(batch)  #S
        {during}
{after}
"""
HELD = ["Rows.harder", "Rows.close", "Rows.__getitem__"]


def objection(folder, keeps, other_file="", held=HELD, **lines):
    """Against keeping the workers, or else against having any."""
    text = PROGRAM.format(**dict.fromkeys(["reading", "between", "during", "after"], "") | lines)
    program = program_of(folder, {NAME: text, "other.py": other_file})
    (loader,) = program.origins.entries

    def run(workers, kept):
        settings = {"num_workers": workers, "persistent_workers": kept}
        entries = [msgspec.structs.replace(loader, settings=settings, functions=held)]
        return TimedRun(1, origins=msgspec.structs.replace(program.origins, entries=entries))

    return next(objections.to_edit(run(2 * keeps, 0), run(2, keeps), program), "")


@pytest.mark.parametrize(
    ("line", "changed"),
    [
        ("rows.noise = 1", "rows.noise"),
        ("if epoch == 90: rows.harder()", "self.noise"),
        ("self.rows.labels[3] = 1", "self.rows.labels"),
        ("rows.labels.extend(more)", "rows.labels"),
        ("loader.dataset.labels = clusters", "loader.dataset.labels"),
        ("blur(rows)", "samples.noise"),
        ("args.size = 2", "args.size"),
        ("rows.transform = plain", "rows.transform"),
        ("SCALE = epoch", "SCALE"),
        ("double()", "SCALE"),
        ("settings['crop'] = 2", "settings"),
    ],
)
def test_a_change_in_the_loop_would_be_missed(tmp_path, line, changed):
    assert f"changes `{changed}`, which the kept workers'" in objection(tmp_path, True, between=line)
    assert f"changes `{changed}`, which the workers'" in objection(tmp_path, False, during=line)
    # New workers start with each epoch, and get the dataset as it then is.
    assert not objection(tmp_path, False, between=line)
    assert not objection(tmp_path, True, after=line)


@pytest.mark.parametrize(
    "line",
    [
        "meter.add(1)",
        "meter.harder(); blur(picture)",
        "state.noise = model.labels = args.noise = 1",
        "each[0] = 1",
        "labels.append(batch[1]); labels[0] = 1",
        "for rows in batch: rows.noise = 1",
        "losses = np.append(losses, 1)",
        "upload(batch, labels)",
        "batch.labels = batch.labels.cuda()",
        "labels = batch[1]; labels[0] = -100",
        "weight.data = weight.data.clamp(0); picture.size = 1",
        "history['label'].append(1)",
    ],
)
def test_other_things_of_the_same_name_may_change(tmp_path, line):
    assert not objection(tmp_path, True, during=line)


def test_a_trainers_callback_and_shared_memory(tmp_path):
    callback = "class Harder:\n    def on_epoch_end(self):\n        self.rows.noise = 1"
    assert "other.py:3 changes" in objection(tmp_path, True, callback)
    assert not objection(tmp_path, True, "noise = torch.ones(1).share_memory_()", between="rows.noise[0] = 1")


def test_any_attribute_of_a_librarys_dataset_counts(tmp_path):
    assert objection(tmp_path, True, held=[], between="rows.targets = clusters")
    assert not objection(tmp_path, True, between="rows.targets = clusters")


def test_what_a_dataset_collects_would_be_lost(tmp_path):
    for reading in ("self.broken.append(index)", "self.broken += 1", "self.broken[index] = 1"):
        found = objection(tmp_path, False, reading=reading, after="print(rows.broken)")
        assert "reads `rows.broken`, which each worker would fill only in its own copy" in found
        assert not objection(tmp_path, False, reading=reading)
    assert not objection(tmp_path, False, reading="self.file = open(name)", after="rows.file.close()")


@pytest.mark.parametrize(
    ("stepped", "is_half", "is_fine"),
    [(20, False, True), (16, False, False), (16, True, True), (0, True, False)],
)
def test_a_schedule_may_lack_steps_only_in_16_bits(stepped, is_half, is_fine):
    plain = TimedRun(1, schedules={"LambdaLR.last_epoch": 20})
    edited = TimedRun(1, schedules={"LambdaLR.last_epoch": stepped}, is_half=is_half)
    assert any(objections.to_edit(plain, edited, program=None)) != is_fine


def test_a_file_for_a_newer_python_does_not_stop_the_check(tmp_path):
    assert objection(tmp_path, True, "not Python at all", between="rows.noise = 1")


@pytest.mark.parametrize(("update", "is_frozen"), [(1e-3, True), (1e-6, False)])
def test_weights_that_only_rounding_has_moved_may_stand_still(update, is_frozen):
    def run(last):
        return TimedRun(
            1, stock_step=20, first_weights={"": [1.0] * 64}, weights={"": [last] * 32 + [2.0] * 32}
        )

    assert any(objections.to_edit(run(1 + update), run(1.0), program=None)) == is_frozen


@pytest.mark.parametrize(
    ("name", "more", "is_fine"),
    [
        ("lr", {}, False),
        ("lr", {"draws": [1]}, True),
        ("betas", {"is_half": True}, True),
        ("weight_decay", {"is_half": True, "draws": [1]}, False),
    ],
)
def test_only_a_scheduled_setting_of_the_optimizer_may_move(name, more, is_fine):
    plain, edited = TimedRun(1, optimizers={name: [0.1]}), TimedRun(1, optimizers={name: [0.2]}, **more)
    assert any(objections.to_edit(plain, edited, program=None)) != is_fine
