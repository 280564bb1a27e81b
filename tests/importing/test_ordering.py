import numpy as np
import pandas as pd
import pytest

BEFORE = ("--state", "before")
TIMES = pd.date_range("2025-03-04 09:00:07", periods=180, freq="41s")


@pytest.mark.parametrize("stamp", [{"at": TIMES}, {"when": TIMES}, {"ts": 1.7e9 + 9 * np.arange(180)}])
def test_rows_that_repeat_to_the_second_are_not_counted_twice(refusal, log, stamp):
    log = log.assign(reward=np.arange(180) % 5, **stamp)
    twice = pd.concat([log, log[:7]], ignore_index=True).rename_axis("row").reset_index()
    message, paste = refusal(twice, *BEFORE)
    assert "line 182 repeats line 2, and 7 of the 187" in message
    assert list(paste().table["reward"]) == list(log["reward"])


def test_repeats_can_be_kept(refusal, log):
    log["at"] = TIMES
    assert len(refusal(pd.concat([log, log[:7]]), *BEFORE)[1](1)) == 187


def test_a_file_that_was_appended_to_itself_needs_no_times(refusal, log):
    assert len(refusal(pd.concat([log, log]), *BEFORE)[1]()) == 180


def test_a_student_who_is_listed_twice_does_not_earn_twice(refusal, log):
    trial = log[::6].assign(reward=1)
    assert set(refusal(pd.concat([trial, trial[:3]]), *BEFORE)[1]().episodes["reward"]) == {1}


@pytest.mark.parametrize("stamp", [{}, {"at": "2025-03-04"}, {"at": TIMES[0], "step": np.arange(187) ** 2}])
def test_rows_that_may_be_separate_events_are_kept(run_import, log, stamp):
    assert len(run_import(pd.concat([log, log[:7]]).assign(**stamp), *BEFORE)[0]) == 187


@pytest.mark.parametrize(
    ("option", "first"), [("--at", 1), ("--at", 40_000), ("--at", 33_000_000), ("--order", 1_700_000_000)]
)
def test_a_counter_orders_rows_and_is_no_date(run_import, log, option, first):
    shuffled = log.assign(n=first + 7 * log.index).sample(frac=1, random_state=0)
    dataset, _ = run_import(shuffled, option, "n", *BEFORE)
    assert set(dataset.table.groupby("student")["problem"].sum()) == {"p0p1p2p3p4p5"}
    assert dataset.table["at"].isna().all()
    assert dataset.tutor.features == ("mastery", "hints")


def test_a_counter_breaks_ties_in_time(run_import, log):
    log = log.assign(at=TIMES[log.index // 3], n=log.index % 3)
    dataset, _ = run_import(log[::-1], "--order", "n", *BEFORE)
    assert set(dataset.table.groupby("student")["problem"].sum()) == {"p0p1p2p3p4p5"}


def test_a_file_whose_times_run_backwards_is_not_taken_in_its_own_order(refusal, log):
    _, paste = refusal(log.assign(Created=TIMES)[::-1], "--state", "after")
    assert set(paste(0).table.groupby("student")["problem"].sum()) == {"p0p1p2p3p4p5"}
    assert set(paste(1).table.groupby("student")["problem"].sum()) == {"p5p4p3p2p1p0"}


@pytest.mark.parametrize(
    ("column", "stamp"), [("order_id", {}), ("Step Number", {"at": "2025-03-04"}), ("log_id", {})]
)
def test_an_unused_counter_that_runs_against_the_rows_is_asked_about(refusal, log, column, stamp):
    _, paste = refusal(log.assign(**{column: 7 * log.index}, **stamp)[::-1], "--features", "mastery")
    assert set(paste(0).table.groupby("student")["problem"].sum()) == {"p0p1p2p3p4p5"}
    assert set(paste(1).table.groupby("student")["problem"].sum()) == {"p5p4p3p2p1p0"}


def test_random_ids_and_counters_that_restart_are_no_order(run_import, log):
    ids = np.random.default_rng(0).permutation(10_000)[:180]
    assert len(run_import(log.assign(event_id=ids, step=log.index % 2), *BEFORE)[0]) == 180


@pytest.mark.parametrize(
    "extra", [{"event_id": np.arange(187) ** 2}, {"export": ["monday"] * 180 + ["tuesday"] * 7}]
)
def test_bookkeeping_does_not_hide_a_repeat(refusal, log, extra):
    log["at"] = TIMES
    message, paste = refusal(pd.concat([log, log[:7]]).assign(**extra), *BEFORE)
    assert (
        f"7 of the 187 rows repeat an earlier one in this way (not comparing {next(iter(extra))})" in message
    )
    assert len(paste()) == 180


def test_rows_of_one_second_that_name_different_steps_are_kept(run_import, log):
    log = log.assign(at=TIMES, part="first")
    both = pd.concat([log, log[:7].assign(part="second")]).sort_index(kind="stable")
    assert len(run_import(both, *BEFORE)[0]) == 187
