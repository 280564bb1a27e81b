"""The whole loop on real classroom logs: import, train, serve, log, export, and train again."""

import numpy as np
import pandas as pd

from preceptor.core.bundle import Bundle
from preceptor.core.tutor import Tutor

IMPORT = "--name deep-thought --student student --action priorTutorAction --reward reward --problem currProb"
OPTIONS = "--cohort course --ignore session --state after --out logs"


def test_deep_thought(real_data, deploy, cli, tmp_path):
    deployment = deploy()
    cli("import", real_data / "deep_thought.csv", *IMPORT.split(), *OPTIONS.split())
    cli("train", "em-edm", "logs", "--out", "policy")
    cli("policy", "add", "policy", "--live", env=deployment.env)
    service, names = deployment.serve(), list(Tutor.read(tmp_path / "logs/tutor.toml").features)
    history = pd.read_parquet(tmp_path / "logs/trajectories.parquet")
    states = history[names].astype(object).where(history[names].notna(), None).to_dict("records")

    events = []
    for number, row in enumerate(history.itertuples()):
        who = {"tutor": "deep-thought", "student": row.student, "request_id": number}
        allowed = row.allowed.split("|") if isinstance(row.allowed, str) and row.allowed else None
        shown = {"action": row.action, "problem": row.problem, "allowed": allowed, "cohort": row.cohort}
        events.append({**who, "type": "choice", **shown, "features": states[number]})
        events.append({**who, "type": "result", "reward": row.reward})
    for start in range(0, len(events), 2000):
        results = service.post("/events", {"events": events[start : start + 2000]})["results"]
        assert {result["status"] for result in results} == {"accepted"}
    requests = [
        {
            "tutor": "deep-thought",
            "student": f"new{n % 5}",
            "request_id": n,
            "problem": f"new{n}",
            "features": states[n],
        }
        for n in range(60)
    ]
    answers = [service.post("/decide", request) for request in requests]
    assert [service.post("/decide", request) for request in requests] == answers

    cli("export", "deep-thought", "--out", "logged", env=deployment.env)
    cli("predict", "policy", "logged", "--out", "predicted.csv")
    logged = pd.read_parquet(tmp_path / "logged/trajectories.parquet")
    logged["p_PS"] = pd.read_csv(tmp_path / "predicted.csv")["p_PS"]
    posted, served = (logged[logged["chosen_by"] == chooser] for chooser in ("tutor", "policy"))

    def episodes(table):
        columns = ["action", "problem", "cohort", "reward", *names]
        return sorted(rows[columns].to_csv(index=False) for _, rows in table.groupby("student"))

    assert episodes(posted) == episodes(history.astype(dict.fromkeys(names, float)))
    served = served.set_index("problem").loc[[request["problem"] for request in requests]]
    np.testing.assert_array_equal(served[names], history[names][:60])
    assert served[["action", "probability"]].values.tolist() == [
        [a["action"], a["probability"]] for a in answers
    ]
    np.testing.assert_allclose(served["p_PS"], [a["probabilities"]["PS"] for a in answers], atol=1e-5)

    cli("train", "em-edm", "logged", "--out", "policy2")
    assert len(Bundle.read(tmp_path / "policy2").entry("deep-thought").episodes) == 184 + 5
