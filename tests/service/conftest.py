import numpy as np
import pytest

from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_training.prediction import predict
from tests.support.policies import remembering


class Lessons:
    """A frontend for a new tutor with a live policy."""

    def __init__(self, deployment, service, tracked=False):
        self.deployment, self.service, self.tracked = deployment, service, tracked
        self.bundle = remembering(tracked=tracked)
        self.tutor = self.bundle.tutors[0].name
        self.version = deployment.add(self.bundle)
        self.rng = np.random.default_rng(0)

    def features(self):
        return {"skill": self.rng.normal(), "seconds": self.rng.choice([None, self.rng.uniform(0, 2)])}

    def request(self, student, request_id, **fields):
        features = {} if self.tracked else {"features": self.features()}
        return {"tutor": self.tutor, "student": student, "request_id": request_id, **features, **fields}

    def decide(self, student, request_id, status=200, key=None, via=None, **fields):
        return (via or self.service).post("/decide", self.request(student, request_id, **fields), status, key)

    def send(self, student, *events, key=None, via=None):
        body = {"tutor": self.tutor, "student": student, "events": events}
        return (via or self.service).post("/events", body, key=key)["results"]

    def statuses(self, student, *events, **options):
        return [result["status"] for result in self.send(student, *events, **options)]

    def choice(self, request_id, action, **fields):
        return {
            "type": "choice",
            "request_id": request_id,
            "action": action,
            "features": self.features(),
            **fields,
        }

    def token(self, student, **fields):
        return self.service.post("/tokens", {"tutor": self.tutor, "student": student, **fields})["token"]

    def pseudonym(self, student):
        return self.deployment.call(Pseudonyms.read).student(student)

    def table(self, **filters):
        return self.deployment.table(self.tutor, **filters)

    def check_predict_reproduces(self):
        """The bundle gives the logged probabilities on the export. Returns how many there are."""
        dataset = self.deployment.dataset(self.tutor)
        taken = predict(self.bundle, dataset).probabilities[np.arange(len(dataset)), dataset.decisions.action]
        served = (dataset.table["policy"] == self.version).to_numpy()
        np.testing.assert_allclose(taken[served], dataset.table["probability"][served], atol=1e-4)
        return served.sum()


@pytest.fixture(scope="session")
def make_lessons():
    return Lessons


@pytest.fixture
def lessons(deployment, service):
    return Lessons(deployment, service)
