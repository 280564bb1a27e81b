import csv
import io
import json

import pandas as pd
import pytest

from preceptor_service.policies.store import read_bundle
from preceptor_training.data.folder import read_dataset
from tests.support.policies import remembering
from tests.support.servers import children, wait_until


def test_the_three_formats_hold_the_same_table(lessons, tmp_path):
    lessons.decide("ann", "p1", problem="=1+1", cohort="007", features={"skill": -0.1, "seconds": None})
    lessons.send(
        "ann",
        lessons.choice("p2", "PS", problem='@a,"b"'),
        {"type": "result", "request_id": "p2", "reward": -2},
    )
    table = lessons.service.download(lessons.tutor)
    pd.testing.assert_frame_equal(table, lessons.table())

    lines, text = (
        lessons.service.http.get("/trajectories", params={"tutor": lessons.tutor, "format": f}).text
        for f in ("jsonl", "csv")
    )
    records = [json.loads(line) for line in lines.splitlines()]
    assert list(records[0]) == list(table)
    assert [records[0][name] for name in ("problem", "skill", "seconds")] == ["=1+1", -0.1, None]
    assert [(row["problem"], row["reward"]) for row in csv.DictReader(io.StringIO(text))] == [
        ("'=1+1", ""),
        ('\'@a,"b"', "-2"),
    ]

    (tmp_path / "trajectories.csv").write_text(text)
    lessons.bundle.tutors[0].write(tmp_path / "tutor.toml")
    pd.testing.assert_frame_equal(
        read_dataset(tmp_path).table, lessons.deployment.dataset(lessons.tutor).table
    )


def test_as_of_repeats_an_export_exactly(lessons):
    lessons.decide("ann", "p1")
    query = {"tutor": lessons.tutor}
    first = lessons.service.http.get("/trajectories", params=query)
    late = {"type": "test", "phase": "post", "score": 1, "name": "late", "at": "2020-01-01T00:00:00Z"}
    lessons.send("ann", lessons.choice("p1", "WE"), late, lessons.choice("p2", "PS"))
    again = lessons.service.http.get(
        "/trajectories", params=query | {"as_of": first.headers["preceptor-as-of"]}
    )
    assert again.content == first.content
    assert len(first.text.splitlines()) == 2
    assert lessons.table()["posttest_late"].tolist() == [1, 1]


def test_filters_take_whole_episodes(lessons):
    lessons.decide("ann", "p1", at="2026-01-10T00:00:00Z", cohort="spring")
    lessons.decide("ann", "p2", at="2026-09-10T00:00:00Z", events=[{"type": "end"}])
    new = lessons.deployment.add(remembering(lessons.tutor, seed=1), live=False)
    lessons.service.post("/admin/policies/promote", {"tutor": lessons.tutor, "version": new})
    lessons.decide("bob", "p1", at="2026-09-01T00:00:00Z", cohort="autumn")

    ann, bob = [lessons.pseudonym("ann")] * 2, [lessons.pseudonym("bob")]
    for filters, students in [
        ({"until": "2026-09-01"}, ann),
        ({"since": "2026-09-01T02:00:00+02:00"}, bob),
        ({"cohort": "spring"}, ann),
        ({"policy": new}, bob),
        ({"finished": True}, ann),
        ({"cohort": "winter"}, []),
    ]:
        assert lessons.table(**filters)["student"].tolist() == students


def test_an_episode_is_in_progress_until_it_ends_or_falls_silent(lessons):
    lessons.decide("working", "p1")
    lessons.decide("finished", "p1", events=[{"type": "end"}])
    lessons.decide("left", "p1", events=[{"type": "end", "finished": False}])
    lessons.decide("silent", "p1", at=(pd.Timestamp.now("UTC") - pd.Timedelta(days=15)).isoformat())
    episodes = lessons.deployment.dataset(lessons.tutor).episodes
    assert episodes["student"][episodes["episode_in_progress"]].tolist() == [lessons.pseudonym("working")]
    assert episodes["student"][episodes["finished"]].tolist() == [lessons.pseudonym("finished")]


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ({"tutor": "nobody"}, 404),
        ({"policy": "nope"}, 404),
        ({"format": "xml"}, 422),
        ({"as_of": "2199-01-01"}, 422),
        ({"chort": "a"}, 422),
    ],
)
def test_a_bad_selection_is_refused(lessons, query, status):
    assert (
        lessons.service.http.get("/trajectories", params={"tutor": lessons.tutor} | query).status_code
        == status
    )


def test_the_commands_work_on_a_new_database(deploy, cli, tmp_path):
    deployment = deploy()
    env, bundle = deployment.env, remembering("plain")
    bundle.write(tmp_path / "policy")
    cli("export", "plain", "--out", "logged", env=env, fails="no tutor plain")
    version = cli("policy", "add", "policy", "--live", env=env).strip()
    assert deployment.call(read_bundle, version).files == bundle.files
    assert f"{version}  test       live" in cli("policy", "list", env=env)
    key = cli("key", "create", "--role", "tutor", env=env).strip()
    request = {"tutor": "plain", "student": "ann", "request_id": "p1", "features": {"skill": 1, "seconds": 2}}
    answer = deployment.serve().post("/decide", request, key=key)

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "thesis.txt").write_text("years of work")
    cli("export", "plain", "--out", "mine", env=env, fails="would be lost")
    cli("export", "plain", "--out", "logged", env=env)
    cli("export", "plain", "--cohort", "typo", "--out", "logged", env=env, fails="left as it is")
    cli("predict", "policy", "logged", "--out", "p.csv")
    (row,) = pd.read_csv(tmp_path / "p.csv").to_dict("records")
    assert {name: row[f"p_{name}"] for name in answer["probabilities"]} == pytest.approx(
        answer["probabilities"]
    )
    assert not list(tmp_path.glob(".staging*"))


def test_an_abandoned_download_frees_its_slot(lessons):
    lessons.send("ann", *(lessons.choice(f"p{number}", "PS", problem="x" * 128) for number in range(4000)))
    for _ in range(3):
        with lessons.service.http.stream(
            "GET", "/trajectories", params={"tutor": lessons.tutor, "format": "jsonl"}
        ) as reply:
            assert reply.status_code == 200
    wait_until(lambda: not children(lessons.service.process.pid))
