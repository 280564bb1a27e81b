from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

from preceptor.core.errors import Conflict, InvalidInput
from preceptor.core.tutor import Tutor
from preceptor_service.policies.store import list_policies, read_bundle
from preceptor_training.algorithms.bundling import train
from preceptor_training.data.checking import empty_dataset
from preceptor_training.prediction import predict
from preceptor_training.retraining.attempts import RetrainingAttempt, read_attempt, record_attempt
from preceptor_training.retraining.holdout import split
from preceptor_training.retraining.retraining import Recipe, retrain

NAMES = (f"fractions{number}" for number in count())
LINEAR = Recipe("linear", {})


class School:
    """A tutor on the random policy, where examples help the weak and problems the strong by `effect`."""

    def __init__(self, deployment, service):
        self.deployment, self.service, self.name = deployment, service, next(NAMES)
        self.tutor = Tutor(name=self.name, features=["skill", "noise"], actions={"PS": [], "WE": []})
        self.random = deployment.add(train("random", [empty_dataset(self.tutor)]).bundle)
        self.rng, self.ids = np.random.default_rng(0), count()

    def teach(self, students, effect=1.0, finished=True):
        events = []
        for _ in range(students):
            who = {"tutor": self.name, "student": f"{self.name}-{next(self.ids)}"}
            for problem in range(3):
                (skill, noise, luck), solves = self.rng.normal(size=3), self.rng.random() < 0.5
                choice = {
                    "action": "PS" if solves else "WE",
                    "probability": 0.5,
                    "features": {"skill": skill, "noise": noise},
                }
                events.append({**who, "type": "choice", "request_id": problem, **choice})
                reward = effect * skill * (1 if solves else -1) + luck / 2
                events.append({**who, "type": "result", "request_id": problem, "reward": reward})
            events += [{**who, "type": "end"}] * finished
        results = self.service.post("/events", {"events": events})["results"]
        assert {result["status"] for result in results} == {"accepted"}

    def retrain(self, recipe=LINEAR, earlier=()):
        (outcome,) = retrain([self.name], earlier, recipe)
        return outcome

    def statuses(self):
        return {row.version: row.status for row in self.deployment.call(list_policies, self.name)}

    def attempt(self):
        return self.deployment.call(read_attempt, self.name)


@pytest.fixture
def school(deployment, service, monkeypatch):
    monkeypatch.setenv("PRECEPTOR_DATABASE_URL", deployment.url)
    return School(deployment, service)


def test_a_better_policy_goes_live_and_is_not_tested_twice(school):
    assert "no episode has finished" in school.retrain().message
    school.teach(300)
    assert school.retrain().promoted
    attempt, log = school.attempt(), school.deployment.dataset(school.name)
    chooses_ps = predict(attempt.live, log).probabilities[:, 0] > 0.5
    assert np.mean(chooses_ps == (log.decisions.features[:, 0] > 0)) > 0.85
    assert (attempt.number, len(attempt.spent), len(attempt.live.entry(school.name).episodes)) == (
        2,
        300,
        150,
    )

    assert "0 new students" in school.retrain().message
    school.teach(40)
    assert "needs 75" in school.retrain().message
    school.teach(60)
    outcome = school.retrain(Recipe(None, {}))
    assert "Stored linear-" in outcome.message
    assert sorted(school.statuses().values()) == ["live", "replaced", "stored"]
    stored = next(version for version, status in school.statuses().items() if status == "stored")
    assert len(school.deployment.call(read_bundle, stored).entry(school.name).episodes) == 300


def test_a_policy_that_is_no_better_is_only_stored(school, cli):
    school.teach(200, effect=0)
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: cli("retrain", school.name, "--algorithm", "linear"), range(2)))
    assert sorted(run.split(": ")[1].split()[0] for run in runs) == ["Nothing", "Stored"]
    assert school.statuses()[school.random] == "live"
    assert school.attempt().number == 2


def test_the_error_rates_of_all_attempts_add_up_to_five_percent():
    assert (
        0.0499
        < sum(RetrainingAttempt("tutor", None, 1, tests, set()).alpha for tests in range(10_000))
        < 0.05
    )


def test_an_attempt_that_is_too_small_for_a_verdict_spends_no_error_rate(school):
    school.teach(6)
    (outcome,) = retrain([school.name], [], LINEAR, min_students=4)
    assert "the test would hold 3 students" in outcome.message
    school.teach(24)
    assert "fewer than 30 students" in school.retrain().message
    assert (school.attempt().number, school.attempt().alpha) == (2, 0.05 / 2)
    school.teach(40, effect=0)
    school.retrain()
    assert (school.attempt().number, school.attempt().alpha) == (3, 0.05 / 6)


def test_the_test_has_no_one_who_trained_or_refused_and_keeps_leavers(school):
    school.teach(30)
    earlier = school.deployment.dataset(school.name)
    school.teach(10, finished=False)
    school.teach(30)
    school.teach(5, finished=False)
    school.service.post("/admin/consents", {"students": {f"{school.name}-45": False}}, 204)
    parts = split(school.deployment.dataset(school.name), [earlier], school.attempt(), 20, 0)
    trained, tested = (set(dataset.episodes["student"]) for dataset in (parts.train, parts.test))
    assert (len(parts.train.episodes), len(tested), len(parts.new)) == (35, 34, 39)
    assert not tested & (trained | set(earlier.episodes["student"]))
    assert (~parts.test.episodes["finished"]).sum() >= 5


def test_one_students_empty_episodes_do_not_make_it_wait(school):
    choice = {"type": "choice", "student": "restless", "action": "PS", "probability": 0.5, "request_id": 1}
    features = {"skill": 0, "noise": 0}
    events = [{**choice, "episode": str(number), "features": features} for number in range(60)]
    school.service.post("/events", {"tutor": school.name, "events": events})
    school.teach(30)
    log = school.deployment.dataset(school.name)
    assert log.episodes["episode_in_progress"].sum() == 60
    assert len(split(log, [], school.attempt(), None, 0).new) == 31


def test_it_waits_for_a_class_that_is_still_working(school):
    school.teach(10, finished=False)
    school.teach(25)
    assert "10 of 35 new students are still working" in school.retrain().message
    left = [{"type": "end", "student": f"{school.name}-{number}", "finished": False} for number in range(6)]
    school.service.post("/events", {"tutor": school.name, "events": left})
    assert len(split(school.deployment.dataset(school.name), [], school.attempt(), None, 0).new) == 35
    with pytest.raises(InvalidInput, match="no setting depth"):
        school.retrain(Recipe("linear", {"depth": 3}))
    with pytest.raises(InvalidInput, match="not being retrained"):
        school.retrain(earlier=[empty_dataset(school.tutor.model_copy(update={"name": "other"}))])


def test_a_verdict_against_a_policy_that_is_no_longer_live_promotes_nothing(school):
    attempt = school.attempt()
    candidate, meanwhile = (
        train("constant", [empty_dataset(school.tutor)], {"action": a}).bundle for a in ("PS", "WE")
    )
    school.deployment.add(meanwhile)
    arguments = ("test", attempt, candidate, {"someone"}, {"verdict": "better"})
    assert "went live meanwhile" in school.deployment.call(record_attempt, *arguments)
    assert school.statuses()[meanwhile.version] == "live"
    with pytest.raises(Conflict, match="another run"):
        school.deployment.call(record_attempt, *arguments)
