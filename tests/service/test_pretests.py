"""A policy is served the pretest that an export gives it, however that arrived."""

import numpy as np
import pytest
import redis

from preceptor_service.storage.database import Database
from preceptor_service.studies.scores import Graded, log_scores, match_scores
from preceptor_training.prediction import predict
from tests.service.test_studies import Trial
from tests.support.deployments import run_async


def pretest(score, **fields):
    return {"type": "test", "phase": "pre", "score": score, **fields}


def load_score(lessons, score):
    matching = lessons.deployment.call(match_scores, lessons.tutor, [Graded("ann", None, {"pretest": score})])

    async def load():
        database = Database(lessons.deployment.url, 60)
        await log_scores(database, "test", matching.entries)
        await database.close()

    run_async(load())


def open_study(lessons):
    return Trial(lessons, conditions={"one": lessons.version, "other": lessons.version})


def by_roster(lessons, score):
    lessons.trial.assign([{"student": "ann", "pretest": score}])


WAYS = {
    "event": lambda lessons, score: lessons.send("ann", pretest(score)),
    "piggybacked": lambda lessons, score: lessons.decide("ann", "with", events=[pretest(score)]),
    "scores": load_score,
    "roster": by_roster,
}


@pytest.fixture(scope="module")
def replica(deployment):
    return deployment.serve()


def play(lessons, replica, name):
    """Decisions from the cache, from another replica, and after the cache is lost."""
    for number in range(2):
        lessons.decide("ann", f"{name}{number}")
    lessons.decide("ann", f"{name}-elsewhere", via=replica)
    if url := lessons.deployment.env["PRECEPTOR_REDIS_URL"]:
        with redis.Redis.from_url(url) as cache:
            for key in cache.keys(f"*{lessons.tutor}*"):
                cache.delete(key)
    lessons.decide("ann", f"{name}-rebuilt")


def reproduced(lessons):
    """For each row, whether the bundle gives the served probability on the export."""
    dataset = lessons.deployment.dataset(lessons.tutor)
    taken = predict(lessons.bundle, dataset).probabilities[np.arange(len(dataset)), dataset.decisions.action]
    return np.isclose(taken, dataset.table["probability"], atol=1e-5).tolist()


@pytest.mark.parametrize("late", [False, True], ids=["in time", "late"])
@pytest.mark.parametrize("way", WAYS)
def test_every_decision_after_the_pretest_is_what_predict_gives(lessons, replica, way, late):
    if way == "roster":
        lessons.trial = open_study(lessons)
    if late:
        lessons.decide("ann", "early")
    elif way == "scores":
        lessons.send("ann", {"type": "result", "request_id": "none"})  # a sheet matches only those in the log
    WAYS[way](lessons, 0.9)
    play(lessons, replica, "p")
    assert set(lessons.table()["pretest"]) == {0.9}
    assert reproduced(lessons) == [False] * late + [True] * (4 + (way == "piggybacked"))


def test_the_pretest_that_wins_in_the_export_is_the_one_served(lessons, replica):
    lessons.trial = open_study(lessons)
    by_roster(lessons, 0.1)
    lessons.decide("ann", "early")
    lessons.send("ann", pretest(0.9))
    lessons.decide("ann", "next")
    lessons.send("ann", pretest(0.3, at="2020-01-01T00:00:00Z"))
    play(lessons, replica, "p")
    assert set(lessons.table()["pretest"]) == {0.9}
    assert reproduced(lessons) == [False] + [True] * 5
