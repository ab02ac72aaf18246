"""The recorder's state machine, on a made-up clock."""

import pytest

from tests.capture.simulated import MS, SECOND, Program
from whyidle.capture.folder.files import WORK
from whyidle.capture.in_process.lead import Lead
from whyidle.capture.in_process.ranks import Ranks
from whyidle.capture.in_process.recorder import State


def test_steps_are_timed_before_the_profiler_is_loaded():
    program = Program()
    program.until(State.DONE, 50 * MS)
    # 3 to warm up, 1 for the GPU's tail, two rounds of 1 + 5, and 1 for the profiler to settle.
    assert program.tracer.log == [("prepare", 16), ("start", 16), ("save", 27)]
    assert program.tracer.true_steps == [50 * MS] * 10
    assert program.tracer.saved == [(10, [])]
    assert program.recorder.is_over() and program.recorder.is_final()


def test_timing_goes_on_until_the_steps_are_steady():
    program = Program()
    while not program.tracer.running:
        program.step(max(5 * MS, 20 * MS - program.now // 50))
    assert program.true_step() == pytest.approx(5 * MS, rel=0.05)


def test_steps_that_never_settle_are_timed_for_two_seconds():
    program = Program()
    while not program.tracer.running:
        program.step(5 * MS + program.now // 100)
    assert 2 * SECOND < program.now < 3 * SECOND


def test_very_short_steps_keep_a_short_list_and_fill_a_tenth_of_a_second():
    program = Program()
    program.until(State.DONE, MS // 10)
    assert len(program.tracer.true_steps) <= 200
    assert program.true_step() == MS // 10
    assert program.tracer.saved == [(1000, [])]


def test_slow_steps_are_fewer():
    program = Program()
    program.until(State.DONE, 6 * SECOND)
    assert (len(program.tracer.true_steps), program.tracer.saved) == (2, [(2, [])])


@pytest.mark.parametrize(
    ("before", "gpu", "waits_every", "true"),
    [
        (2, 40, None, 40),  # the host runs ahead
        (2, 40, 20, 40),  # and reads a loss now and then
        (2, 40, 1, 42),
        (50, 40, None, 50),  # the GPU keeps up, though it always ends later
        (30, 40, None, 40),
    ],
)
def test_the_true_step_includes_the_gpus_backlog_and_no_more(before, gpu, waits_every, true):
    program = Program()
    for number in range(1, 120):
        program.work(before * MS)
        program.launch(gpu * MS)
        if waits_every and number % waits_every == 0:
            program.synchronize()
        program.step()
    assert program.true_step() == pytest.approx(true * MS, rel=0.01)
    assert program.tracer.saved[0][0] == 10


def test_a_slow_loader_is_timed_and_recorded_in_whole_turns_of_its_workers():
    program = Program()
    program.recorder.loader_started(workers=8, prefetched=16)
    for number in range(300):
        program.now += 720 * MS if number % 8 == 0 else 0
        program.step(10 * MS)
    (_, loaded), (_, started), _ = program.tracer.log
    assert started - loaded == 16
    assert program.true_step() == 100 * MS
    assert program.tracer.saved == [(16, [])]


@pytest.mark.parametrize(("has_gpu", "profiles"), [(True, 1), (False, 2)])
def test_a_program_that_is_to_be_stopped_is_profiled_last(has_gpu, profiles):
    program = Program(stop=True, watch=5.0)
    program.tracer.gpu = has_gpu
    while program.now < 5 * SECOND:
        program.step((40 if program.now < 3 * SECOND else 10) * MS)
        assert not program.recorder.is_over() and not (has_gpu and program.tracer.log)
    program.until(State.DONE, 10 * MS)
    assert len(program.tracer.saved) == profiles and program.true_step() == 10 * MS
    assert program.now < 6 * SECOND


def test_ranks_that_are_to_be_stopped_end_their_watch_together(tmp_path):
    programs = two_ranks(tmp_path, stop=True, watch=1.0)
    for _ in range(400):
        for program, length in zip(programs, (5 * MS, 7 * MS), strict=True):
            program.step(length)
    assert programs[0].tracer.log == programs[1].tracer.log and programs[0].tracer.log[-1][1] > 170


def test_a_pause_does_not_count_in_the_true_step():
    program = Program()
    program.until(State.TIMING, 20 * MS)
    for length in (20, 20, 20, 3000):
        program.step(length * MS)
    program.until(State.DONE, 20 * MS)
    assert program.true_step() == 20 * MS


@pytest.mark.parametrize("seen_at_once", [True, False])
@pytest.mark.parametrize(("whole_steps", "saved"), [(0, [10]), (2, [2, 10]), (4, [4])])
def test_a_pause_is_kept_out_of_the_trace(whole_steps, saved, seen_at_once):
    program = Program()
    program.until(State.RECORDING, 20 * MS)
    for _ in range(whole_steps):
        program.step(20 * MS)
    if seen_at_once:
        program.idle(200 * MS)
        assert not program.tracer.running
    program.step(5 * SECOND)
    program.until(State.DONE, 20 * MS)
    assert [steps for steps, _ in program.tracer.saved] == saved


def test_steps_that_were_asked_for_are_all_recorded_and_their_pause_is_noted():
    program = Program(steps=4)
    program.until(State.RECORDING, 20 * MS)
    program.idle(SECOND)
    program.until(State.DONE, 20 * MS)
    assert program.tracer.saved == [(4, ["pause_recorded"])]


@pytest.mark.parametrize(("profiled", "steps"), [(21, 10), (60, 3), (500, 1)])
def test_the_more_the_profiler_costs_the_fewer_steps_are_recorded(profiled, steps):
    program = Program()
    program.until(State.SETTLING, 20 * MS)
    program.until(State.DONE, profiled * MS)
    assert program.tracer.saved == [(steps, [])]


def test_ranks_record_the_same_steps_whatever_their_clocks_say():
    logs = []
    for length, late in ((MS, 11), (3 * SECOND, 14)):
        program = Program()
        program.tracer.rank = True
        for number in range(100):
            program.may_start = number >= late
            program.step(length * (50 if number % 47 == late else 1))
        logs.append(program.tracer.log)
    assert logs[0] == logs[1] == [("prepare", 42), ("start", 42), ("save", 53)]


def two_ranks(folder, **options):
    (folder / WORK).mkdir()
    programs = [Program(**options), Program(**options)]
    for program in programs:
        program.tracer.rank, program.tracer.ranks = True, Ranks(folder)
    return programs


@pytest.mark.parametrize("loader_comes_late", [False, True])
def test_ranks_record_the_same_steps_when_only_one_has_a_loader(tmp_path, loader_comes_late):
    with_loader, without = two_ranks(tmp_path)
    for _ in range(5 * loader_comes_late):  # a host can run steps ahead of the other ranks
        without.step(MS)
    with_loader.recorder.loader_started(workers=4, prefetched=8)
    for program in (without, with_loader):
        program.until(State.DONE, MS)
    assert with_loader.tracer.log == without.tracer.log
    assert without.tracer.saved == [(10 if loader_comes_late else 12, [])]


def test_ranks_whose_waits_end_around_a_round_number_record_the_same_steps(tmp_path):
    programs = two_ranks(tmp_path)
    for number in range(100):
        for program, late in zip(programs, (13, 16), strict=True):
            program.may_start = number >= late
            program.step(MS)
    assert programs[0].tracer.log == programs[1].tracer.log != []


@pytest.mark.parametrize("options", [{}, {"warmup": 0}, {"seconds": 1.0}])
@pytest.mark.parametrize("source", ["module", "optimizer", "marks", None])
def test_no_profiler_starts_before_the_program_has_started_its_gpu(source, options):
    program = Program(**options)
    program.tracer.would_start = True
    for _ in range(700):
        program.idle(SECOND)
        if source:
            program.step(MS, source=source)
    assert not program.tracer.log
    assert program.recorder.waits_for_gpu() and program.recorder.is_over()  # so that --stop stops
    program.tracer.would_start = False
    for _ in range(100):
        program.idle(200 * MS)
        if source:
            program.step(MS, source=source)
    assert program.tracer.saved and not program.recorder.waits_for_gpu()


def test_the_gpu_is_asked_about_again_when_the_timing_is_over():
    program = Program()
    program.until(State.TIMING, 20 * MS)
    program.tracer.would_start = True
    for _ in range(200):
        program.step(20 * MS)
    assert not program.tracer.log


def test_a_back_end_that_is_shut_down_was_started_all_the_same():
    program = Program()
    program.idle(SECOND)
    program.tracer.would_start = True
    program.idle(100 * SECOND)
    assert not program.tracer.log and not program.recorder.waits_for_gpu()


@pytest.mark.parametrize(("options", "first"), [({"warmup": 0}, 1), ({"engine": "nsys"}, 3)])
def test_nothing_is_timed_without_a_warm_up_or_under_nsys(options, first):
    program = Program(**options)
    program.until(State.DONE, 20 * MS)
    assert (program.tracer.log[0], program.tracer.true_steps) == (("prepare", first), [])


def test_with_no_gpu_an_optimizer_is_not_waited_for_long():
    program = Program()
    program.recorder.optimizer_made()
    for _ in range(600):
        program.step(5 * MS, source="module")
    assert program.tracer.saved


def test_model_calls_are_not_profiled_while_an_optimizer_is_about_to_step():
    program = Program()
    program.tracer.gpu = True
    program.recorder.optimizer_made()
    for _ in range(2000):
        program.step(5 * MS, source="module")
    assert not program.tracer.log
    program.until(State.DONE, 5 * MS, source="module")
    assert not program.recorder.is_over()
    program.step(5 * MS)
    program.until(State.DONE, 5 * MS)
    assert (program.recorder.source, len(program.tracer.saved)) == ("optimizer", 2)


def test_with_no_steps_a_window_opens_after_ten_seconds():
    program = Program()
    program.idle(9 * SECOND)
    program.recorder.still_starting()
    program.idle(9 * SECOND)
    assert program.recorder.state is State.LOOKING
    program.idle(3 * SECOND)
    assert program.tracer.saved == [(0, ["no_steps"])]
    assert program.recorder.is_over() and not program.recorder.is_final()


def test_a_window_waits_for_the_gpu_and_an_idle_one_is_not_enough():
    program = Program()
    program.tracer.progress = lambda: 0
    program.idle(59 * SECOND)
    assert not program.tracer.log
    program.idle(5 * SECOND)
    assert program.tracer.saved and not program.recorder.is_over()
    program.idle(600 * SECOND)
    assert program.recorder.is_over()


def test_seconds_waits_for_its_start_and_ignores_steps():
    program = Program(seconds=2.0)
    program.may_start = False
    program.idle(SECOND)
    assert not program.tracer.log
    program.may_start = True
    program.until(State.DONE, 100 * MS)
    assert (program.tracer.log[-1], program.tracer.saved) == (("save", 22), [(0, [])])


@pytest.mark.parametrize(("whole_steps", "code"), [(0, "partial_step"), (1, "cut_short")])
def test_a_limit_ends_the_recording(whole_steps, code):
    program = Program(steps=100)
    program.until(State.RECORDING, 20 * MS)
    for _ in range(whole_steps):
        program.step(20 * MS)
    program.tracer.limit = "Memory was running short"
    program.idle(100 * MS)
    assert program.tracer.saved == [(whole_steps, [code])]


def test_a_recording_that_must_make_room_is_tried_again_but_not_for_ever():
    program = Program()
    for _ in range(3):
        program.until(State.RECORDING, 20 * MS)
        program.recorder.make_room("A graph is captured")
        assert not program.tracer.running
    assert program.recorder.state is State.ASIDE


@pytest.mark.parametrize("state", [State.TIMING, State.SETTLING, State.RECORDING, State.DONE])
def test_after_a_stop_nothing_runs_or_starts(state):
    program = Program()
    program.until(state, 20 * MS)
    program.step(20 * MS)
    program.recorder.stop()
    log = list(program.tracer.log)
    for _ in range(100):
        program.step(20 * MS, source="marks")
    assert not program.tracer.running and program.tracer.log == log
    assert bool(program.tracer.saved) == (state in (State.RECORDING, State.DONE))


def test_a_profiler_is_touched_only_by_a_thread_that_can():
    program = Program()
    program.until(State.RECORDING, 20 * MS)
    program.tracer.reachable = False
    program.step(20 * MS, source="marks")
    program.idle(SECOND)
    assert program.tracer.running and program.tracer.steps == 0


def test_the_best_source_leads_and_a_rival_only_once_the_leader_is_silent():
    lead = Lead()

    def follows(source, key):
        is_step = lead.is_step(source, key)
        if is_step:
            lead.follow(source, key)
        return is_step

    assert follows("module", "model") and follows("optimizer", "generator")
    assert not follows("module", "model")
    for _ in range(20):
        assert not follows("optimizer", "critic")
        assert follows("optimizer", "generator")
    assert [follows("optimizer", "critic") for _ in range(9)] == [False] * 7 + [True] * 2
    assert lead.overruled() == ("module",)
