import numpy as np
import pandas as pd
import pytest

from preceptor.core.bundle import MANIFEST_FILE
from preceptor.core.errors import InvalidInput
from preceptor.core.tutor import Tutor
from preceptor_training.algorithms.bundling import train
from preceptor_training.data.checking import make_dataset
from preceptor_training.data.combining import combine
from preceptor_training.data.overlap import seen_by
from preceptor_training.evaluation.evaluation import evaluate


def logged(features, seed=0, ids=range(30), episode=""):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"student": np.repeat(ids, 4), "episode": episode, "action": rng.choice(["PS", "WE"], 120)}
    )
    table = table.assign(x=rng.normal(size=120), y=rng.normal(size=120), reward=rng.normal(size=120))
    return make_dataset(Tutor(name="t", features=features, actions={"PS": [], "WE": []}), table)


def test_training_students_are_known_in_a_dataset_with_more_features():
    bundle = train("linear", [logged(["x"])]).bundle
    assert seen_by(bundle, logged(["y", "x"])).all()
    assert not seen_by(bundle, logged(["y", "x"], seed=1)).any()


PSEUDONYMS = [f"s{number * 7919:020x}" for number in range(1000, 1050)]


def test_training_students_are_known_by_id_in_their_later_episodes():
    bundle = train("linear", [logged(["x"], 0, PSEUDONYMS[:30]), logged(["x"], 1)]).bundle
    assert not any(student.encode() in bundle.files[MANIFEST_FILE] for student in PSEUDONYMS)

    def counts(students, episode, **options):
        facts = evaluate(bundle, logged(["x"], 2, students, episode), **options).diagnostics
        return facts.students_left_out, facts.ids_reused

    assert counts(PSEUDONYMS[20:], "") == counts(PSEUDONYMS[20:], "later") == (10, 0)
    # Serial ids with episodes of the same names may be another class, or this one in a later file.
    with pytest.raises(InvalidInput, match=r"10 ids, such as '20'.*ids='same'.*ids='different'"):
        counts(range(20, 50), "")
    for episode in ("", "later"):
        assert counts(range(20, 50), episode, ids="different") == (0, 10)
    assert counts(range(20, 50), "later") == counts(range(20, 50), "", ids="same") == (10, 0)
    with pytest.raises(InvalidInput, match=r"30 of the 30 students were seen.*ids='different'"):
        counts(range(30), "later")


def test_overlapping_exports_count_each_episode_once_in_its_longest_form():
    june, march = logged(["x", "y"]), logged(["x"])
    march = march.rows(
        (march.decisions.episode < 20) & (march.decisions.positions() <= march.decisions.episode % 4)
    )
    for datasets in ([march, june], [june, march], [june, june]):
        np.testing.assert_array_equal(combine(datasets).decisions.features, june.decisions.features)
    assert len(combine([june, logged(["x"], seed=1)]).episodes) == 60


def test_one_seed_gives_one_version_though_the_ids_are_salted():
    first, second = (train("linear", [logged(["x"])], seed=3).bundle for _ in range(2))
    assert first.entry("t").students and first.version == second.version
