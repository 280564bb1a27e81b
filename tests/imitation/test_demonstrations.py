import numpy as np
import pytest

from preceptor.core.errors import InvalidInput
from preceptor_training.algorithms.imitation.demonstrations import high_qlg, select_demonstrations
from tests.imitation.classes import planted_class

RISING = np.linspace(0, 1, 12)


def kept(rule="auto", **columns):
    shown = select_demonstrations(planted_class(12, 6, **columns)[0], rule)
    return shown.rule, [int(student.split("-")[1]) for student in shown.dataset.episodes["student"]]


def test_high_qlg_means_moved_up_or_stayed_high():
    pretest, posttest = np.repeat([0.1, 0.5, 0.9], 3), np.tile([0.1, 0.5, 0.9], 3)
    jitter = np.arange(9) / 1000
    assert high_qlg(pretest + jitter, posttest + jitter).tolist() == [0, 1, 1, 0, 0, 1, 0, 0, 1]


def test_full_marks_are_high_however_many_have_them():
    assert high_qlg(np.linspace(0, 1, 6), np.array([0.2, 0.3, 0.4, 1, 1, 1]))[3:].all()


def test_scores_come_before_rewards_and_rewards_before_nothing():
    assert kept(pretest=0.1 * (np.arange(12) % 3), posttest=RISING, reward=-RISING)[0].startswith("high")
    assert kept(reward=RISING) == ("return at or above the median", list(range(6, 12)))
    assert kept()[1] == list(range(12))


def test_a_missing_reward_is_not_a_zero_and_an_abandoned_episode_is_not_a_demonstration():
    reward = np.where(np.arange(12) == 0, np.nan, RISING - 2)
    assert kept(reward=reward, finished=np.arange(12) != 11)[1] == [6, 7, 8, 9, 10]


def test_one_student_cannot_become_the_only_one_imitated():
    dataset = planted_class(12, 60, chosen_by=["student"] + ["tutor"] * 11)[0]
    assert select_demonstrations(dataset).record()["choosers"] == {"problem": "tutor"}


def test_where_few_have_finished_the_return_so_far_selects():
    rule, students = kept(reward=RISING, finished=np.arange(12) == 0)
    assert "so far" in rule and students == list(range(6, 12))


def test_a_rule_that_judges_a_few_students_gives_way_unless_it_was_asked_for():
    reward = np.where(np.arange(12) < 4, RISING, np.nan)
    assert len(kept(reward=reward)[1]) == 12
    assert kept("return", reward=reward)[1] == [2, 3]
    with pytest.raises(InvalidInput, match="both test scores"):
        kept("qlg", reward=reward)


@pytest.mark.parametrize(
    ("counts", "imitated"),
    [((10, 10, 10), "student"), ((0, 10, 20), "tutor"), ((1, 1, 28), "policy"), ((1, 29, 0), "tutor")],
)
def test_the_first_chooser_with_more_than_a_few_choices_is_imitated(counts, imitated):
    choosers = np.repeat(["student", "tutor", "policy"], counts)
    shown = select_demonstrations(planted_class(30, 4, chosen_by=choosers)[0])
    assert shown.record()["choosers"] == {"problem": imitated}
    assert set(shown.dataset.table["chosen_by"]) == {imitated}


def test_asking_for_a_chooser_who_never_chose_is_refused():
    with pytest.raises(InvalidInput, match="no free choice made by the tutor"):
        select_demonstrations(planted_class()[0], chooser="tutor")
