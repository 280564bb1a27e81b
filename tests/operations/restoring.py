"""Backs up and restores with the very commands that the operations page gives."""

import re

import numpy as np

from preceptor_training.prediction import prediction_table
from tests.operations.native import ROOT
from tests.support.deployments import bearer


def documented(title):
    """The commands of the page's code block that begins with this comment."""
    page = (ROOT / "docs/operations.md").read_text()
    return re.search(rf"```sh\n# {title}.*\n((?s:.*?))```", page)[1].splitlines()


def decide(http, key, tutor, student, number, status=200):
    features = {"skill": number / 7, "seconds": len(student) - number}
    body = {"tutor": tutor, "student": student, "request_id": f"p{number}", "features": features}
    reply = http.post("/decide", json=body, headers=bearer(key))
    assert reply.status_code == status, reply.text
    return reply.json()


def check_restore(http, deployment, bundle, back_up, restore):
    """Redis is never flushed, so afterwards it holds states that are ahead of the log."""
    tutor, key, leaked = bundle.tutors[0].name, deployment.key("tutor"), deployment.key("tutor")

    def admin(path, **body):
        assert http.post(f"/admin/{path}", json=body, headers=bearer(deployment.admin)).is_success

    students = ("resumes", "repeats", "erased")
    kept = {(name, number): decide(http, key, tutor, name, number) for number in (0, 1) for name in students}
    back_up()
    for number in (2, 3):
        for name in (*students, "newcomer"):
            decide(http, key, tutor, name, number)
    later = deployment.key("tutor")
    admin("keys/revoke", id=leaked.split("_")[1])
    admin("erasures", student="erased")
    restore()

    decide(http, leaked, tutor, "resumes", 6, status=401)
    decide(http, later, tutor, "erased", 6, status=410)
    kept = {(name, number): answer for (name, number), answer in kept.items() if name != "erased"}
    assert len(deployment.table(tutor)) == len(kept)
    answers = [decide(http, key, tutor, "resumes", number) for number in (4, 5)]
    answers += [decide(http, key, tutor, "repeats", number) for number in (3, 4, 5)]
    answers += [decide(http, key, tutor, "newcomer", 4)]
    for (name, number), answer in kept.items():
        assert decide(http, key, tutor, name, number) == answer
    dataset = deployment.dataset(tutor)
    predicted = prediction_table(bundle, dataset)
    chances = [row[f"p_{row['action']}"] for _, row in predicted.iterrows()]
    np.testing.assert_allclose(dataset.table["probability"], chances, atol=1e-5)
    np.testing.assert_allclose(
        sorted(chances), sorted(answer["probability"] for answer in [*kept.values(), *answers]), atol=1e-5
    )
