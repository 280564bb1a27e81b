import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from preceptor.core.errors import InvalidInput
from preceptor_service.access.pseudonyms import Pseudonyms
from preceptor_service.enrolment.design import Study
from preceptor_service.enrolment.randomisation import Newcomer, enrol
from preceptor_service.storage.database import Database
from preceptor_service.studies.scores import Graded, log_scores, match_scores
from preceptor_service.studies.sheets import read_roster, read_scores
from tests.support.deployments import run_async
from tests.support.policies import remembering


class Trial:
    def __init__(self, lessons, **design):
        self.lessons, self.post, self.name = lessons, lessons.service.post, f"study-{lessons.tutor}"
        self.policies = {
            "old": lessons.version,
            "new": lessons.deployment.add(remembering(lessons.tutor, 1), live=False),
        }
        self.design = {
            "name": self.name,
            "tutor": lessons.tutor,
            "conditions": self.policies,
            "consent": "assumed",
        } | design
        self.post("/admin/studies", self.design)

    def condition(self, student, request_id="p1", **fields):
        policy = self.lessons.decide(student, request_id, **fields)["policy"]
        return next(name for name, version in self.policies.items() if version == policy)

    def assign(self, students, **fields):
        placements = self.post("/admin/studies/assign", {"study": self.name, "students": students, **fields})
        return {placement["student"]: placement["condition"] for placement in placements}

    def progress(self):
        return next(
            study
            for study in self.lessons.service.http.get("/admin/studies").json()
            if study["name"] == self.name
        )

    def total(self, count):
        return sum(counts[count] for counts in self.progress()["counts"].values())


@given(st.text("abcdef", min_size=1), st.integers(2, 5), st.integers(1, 40))
def test_conditions_never_differ_by_more_than_one_in_a_stratum(seed, conditions, students):
    study = Study(name="s", tutor="t", conditions={f"c{n}": "v" for n in range(conditions)}, seed=seed)
    counts = Counter(study.condition("stratum", slot) for slot in range(students))
    assert max(counts.values()) - min(counts[name] for name in study.conditions) <= 1


def test_each_place_in_a_block_is_a_fair_draw():
    studies = [
        Study(name="s", tutor="t", conditions={"a": "v", "b": "v"}, seed=str(seed)) for seed in range(1000)
    ]
    draws = Counter((study.condition("x", 0), study.condition("x", 2)) for study in studies)
    assert list(draws.values()) == pytest.approx([250] * 4, abs=50)


def test_first_decisions_that_race_are_balanced_within_pretest_strata(lessons):
    trial, replica = Trial(lessons), lessons.deployment.serve()
    pretests = [[0.1, 0.9, None][number % 3] for number in range(24)]

    def start(call):
        student, via = divmod(call, 2)
        events = [{"type": "test", "phase": "pre", "score": pretests[student]}] if pretests[student] else []
        return trial.condition(student, f"p{via}", events=events, via=[lessons.service, replica][via])

    with ThreadPoolExecutor(12) as pool:
        conditions = list(pool.map(start, range(48)))
    assert conditions[::2] == conditions[1::2]
    assert set(Counter(zip(pretests, conditions[::2], strict=True)).values()) == {4}
    exported = lessons.table(study=trial.name).groupby("student")["condition"].agg(set)
    assert [exported[lessons.pseudonym(str(student))] for student in (0, 1, 2)] == [
        {c} for c in conditions[:6:2]
    ]


def test_a_dry_run_shows_what_a_roster_will_do_and_nothing_changes_it(lessons):
    trial = Trial(lessons)
    roster = [{"student": f"s{number}", "pretest": number / 20} for number in range(20)]
    preview = trial.assign(roster, dry_run=True)
    assert trial.total("assigned") == 0
    assert trial.assign(roster) == preview
    assert trial.assign([row | {"pretest": None} for row in roster[::-1]]) == preview
    assert all(preview[f"s{number}"] != preview[f"s{number + 1}"] for number in range(0, 20, 2))

    lessons.deployment.add(remembering(lessons.tutor, seed=2))
    assert {student: trial.condition(student) for student in preview} == preview
    assert trial.condition("s3", episode="again", via=lessons.deployment.serve()) == preview["s3"]
    trial.post("/admin/studies/close", {"study": trial.name})
    assert trial.condition("s4", "p2") == preview["s4"]
    assert lessons.decide("latecomer", "p1")["policy"] not in trial.policies.values()
    assert sorted(lessons.table(study=trial.name)["pretest"].dropna().unique()) == [
        row["pretest"] for row in roster
    ]


def test_whole_classes_share_a_condition(lessons):
    trial = Trial(lessons, unit="class")
    rostered = trial.assign([{"student": f"{room}{n}", "cohort": room} for room in "ab" for n in range(3)])
    assert [trial.condition(f"{room}9", cohort=room) for room in "ab"] == [rostered["a0"], rostered["b0"]]
    assert sorted(rostered.values()) == ["new"] * 3 + ["old"] * 3
    assert len({(room, trial.condition(f"{room}{n}", cohort=room)) for room in "cd" for n in range(3)}) == 2
    lessons.decide("a0", "p1")
    lessons.decide("classless", "p1")
    assert lessons.table(study=trial.name)["cohort"].value_counts().to_dict() == {
        "a": 2,
        "b": 1,
        "c": 3,
        "d": 3,
    }
    trial.post("/admin/studies/assign", {"study": trial.name, "students": [{"student": "x"}]}, 422)


def test_consent_rollback_and_counts_agree_everywhere(lessons, cli, tmp_path):
    trial, env = Trial(lessons, consent="required"), lessons.deployment.env
    (tmp_path / "roster.csv").write_text(
        "Class list\n\nStudent;Pretest;Consent\n"
        + "".join(f"00{n};1{n},5;yes\n" for n in range(6))
        + "no;3;no\nsilent;;\n"
    )
    assert "unassigned: 1" in cli("study", "assign", trial.name, "roster.csv", "--max-score", 20, env=env)
    conditions = {
        student: trial.condition(student) for student in ("000", "001", "002", "003", "004", "no", "silent")
    }
    trial.post("/admin/policies/rollback", {"tutor": lessons.tutor, "version": trial.policies["new"]})
    assert {trial.condition(student, "p2") for student in conditions} == {"old"}

    (tmp_path / "scores.csv").write_text("id,final\n000,15\n001,\n2,9\n")
    load = (
        "scores",
        lessons.tutor,
        "scores.csv",
        "--student",
        "id",
        "--posttest",
        "final",
        "--max-score",
        20,
    )
    assert "Unmatched: 2 (not in the log)" in cli(*load, "--dry-run", env=env)
    assert trial.total("finished") == 0
    assert "Loaded 1 scores" in cli(*load, env=env)
    assert "Loaded 0 scores" in cli(*load, env=env)
    assert [trial.total(count) for count in ("assigned", "enrolled", "started", "finished")] == [7, 6, 5, 1]

    cli("export", lessons.tutor, "--study", trial.name, "--out", "study", env=env)
    table, facts = (
        pd.read_parquet(tmp_path / "study/trajectories.parquet"),
        json.loads((tmp_path / "study/study.json").read_text()),
    )
    counts = trial.progress()["counts"]
    assert table.groupby("condition")["student"].nunique().to_dict() == {
        name: c["started"] for name, c in counts.items()
    }
    for count in ("assigned", "enrolled"):
        assert facts[count] == {name: c[count] for name, c in counts.items()}
    cli("export", lessons.tutor, "--study", trial.name, "--since", "2000-01-01", "--out", "part", env=env)
    assert "assigned" not in json.loads((tmp_path / "part/study.json").read_text())
    assert table["posttest"].dropna().tolist() == [0.75, 0.75]
    assert f"{counts['new']['started']} of its students were served another policy" in facts["deviations"][0]
    assert lessons.table()["student"].nunique() == 5
    trial.post("/admin/consents", {"students": {"silent": True, "000": False}}, 204)
    assert set(lessons.table()["student"]) ^ set(table["student"]) == set(
        map(lessons.pseudonym, ("silent", "000"))
    )


def test_a_study_needs_sound_conditions_and_the_tutor_to_itself(lessons):
    trial = Trial(lessons)
    trial.post("/admin/studies", trial.design | {"name": "second"}, 409)
    trial.post("/admin/studies/close", {"study": trial.name})
    trial.post(
        "/admin/studies",
        trial.design | {"name": "second", "conditions": {"a": lessons.version, "b": "gone"}},
        404,
    )
    trial.post("/admin/studies/assign", {"study": trial.name, "students": [{"student": "ann"}]}, 409)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("ann,0.5\nann,0.6", "line 3.*twice"),
        ("ann,14", "line 2.*max-score"),
        (",0.5", "no student"),
        ("ann,good", "good"),
    ],
)
def test_a_bad_sheet_names_the_line(flag_spelling, tmp_path, rows, cause):
    (path := tmp_path / "sheet.csv").write_text(f"student,pretest\n{rows}\n")
    with pytest.raises(InvalidInput, match=cause):
        read_scores(path, "student", None, {}, 1)
    with pytest.raises(InvalidInput, match=cause):
        read_roster(path, dict.fromkeys(["student", "cohort", "pretest", "consent"]), 1)


def test_a_late_roster_adds_facts_and_fallbacks_alone_keep_a_student_in_their_condition(lessons):
    trial = Trial(lessons)
    lessons.send("before", lessons.choice("p1", "PS"))
    early = trial.condition("early")
    placed = trial.assign(
        [{"student": name, "pretest": 0.2, "cohort": "a"} for name in ("early", "unlucky", "before")]
    )
    lessons.send("unlucky", lessons.choice("p1", "PS"), {"type": "test", "phase": "post", "score": 1})
    rows = lessons.table(study=trial.name).set_index("student")[["condition", "pretest", "cohort"]]
    assert rows.T.to_dict("list") == {
        lessons.pseudonym("early"): [early, 0.2, "a"],
        lessons.pseudonym("unlucky"): [placed["unlucky"], 0.2, "a"],
    }
    assert [trial.total(count) for count in ("assigned", "started", "finished", "moved")] == [3, 2, 1, 0]


def test_a_roster_says_which_of_its_facts_came_too_late(lessons):
    trial = Trial(lessons)
    first = [{"student": name, "pretest": 0.2, "cohort": "a"} for name in ("same", "moved", "regraded")]
    trial.assign(first)
    second = [first[0], first[1] | {"cohort": "b"}, first[2] | {"pretest": 0.9}]
    same, moved, regraded = trial.post("/admin/studies/assign", {"study": trial.name, "students": second})
    assert same["note"] is None
    assert "keeps cohort a" in moved["note"]
    assert "pretest 0.2" in regraded["note"]


@pytest.mark.parametrize(("cohort", "cause"), [("7a", "letter case"), ("7\tB", "cohort")])
def test_a_misspelt_class_is_refused_with_its_line(tmp_path, cohort, cause):
    (path := tmp_path / "roster.csv").write_text(f"Student ID,Cohort\nann,7A\nbo,\ncy,{cohort}\n")
    with pytest.raises(InvalidInput, match=f"line 4.*{cause}"):
        read_roster(path, dict.fromkeys(["student", "cohort", "pretest", "consent"]), 1)


def test_a_student_with_no_class_is_reported_and_still_needs_consent(lessons):
    trial = Trial(lessons, unit="class", consent="required")
    lessons.decide("classless", "p1")
    assert lessons.table().empty
    assert trial.progress()["deviations"] == [
        "Students who came with no class, and were served outside the study: 1."
    ]


def test_a_retry_does_not_undo_a_sheets_correction(lessons):
    posted = {"type": "test", "phase": "post", "score": 0.5}
    lessons.decide("ann", "p1", events=[posted])
    for corrected in (0.9, 0.5, 0.9):
        matching = lessons.deployment.call(
            match_scores, lessons.tutor, [Graded("ann", None, {"posttest": corrected})]
        )

        async def load(entries=matching.entries):
            await log_scores(database := Database(lessons.deployment.url, 60), "test", entries)
            await database.close()

        run_async(load())
        assert lessons.statuses("ann", posted) == ["duplicate"]
        assert lessons.table()["posttest"].tolist() == [corrected]


def test_a_column_that_may_hold_consent_is_never_ignored(flag_spelling, tmp_path):
    (path := tmp_path / "roster.csv").write_text("student,Consent given\nann,no\n")
    with pytest.raises(InvalidInput, match="--consent"):
        read_roster(path, dict.fromkeys(["student", "cohort", "pretest", "consent"]), 1)


def test_a_refusal_that_matches_nobody_is_an_error_and_loses_no_other_answer(lessons, cli):
    for student in ("ada", "bea", "cy"):
        lessons.decide(student, "p1")
    reply = lessons.service.post("/admin/consents", {"students": {"Ada": False, "bea": False}}, 404)
    assert "Ada (did you mean ada?)" in reply["error"]["message"]
    assert 'add "force": true' in reply["error"]["message"]
    cli("student", "consent", "cyy", "--refused", env=lessons.deployment.env, fails="match nobody")
    assert set(lessons.table()["student"]) == set(map(lessons.pseudonym, ("ada", "cy")))


def test_a_refusal_ahead_of_the_first_lesson_holds_in_the_frontends_letter_case(lessons):
    Trial(lessons).assign([{"student": "Dee@School.org", "consent": False}, {"student": "eve"}])
    lessons.service.post("/admin/consents", {"students": {"flo": False, "8812.0": False}, "force": True}, 204)
    for student in ("dee@school.org", "eve", "FLO", 8812):
        lessons.decide(student, "p1")
    assert lessons.table()["student"].tolist() == [lessons.pseudonym("eve")]


def test_a_rounded_id_is_refused_wherever_it_is_typed(lessons, cli):
    trial, rounded = Trial(lessons), "9.87654E+11"
    for path, body in {
        "consents": {"students": {rounded: False}, "force": True},
        "erasures": {"student": rounded, "force": True},
        "studies/assign": {"study": trial.name, "students": [{"student": rounded}], "force": True},
    }.items():
        assert "rounded" in trial.post(f"/admin/{path}", body, 422)["error"]["message"]
    cli("student", "erase", rounded, "--force", "--yes", env=lessons.deployment.env, fails="rounded")


@pytest.mark.parametrize(
    ("students", "cause"),
    [
        ([{"student": "McKay"}, {"student": "mckay"}], "McKay, mckay"),
        ([{"student": "Gus"}], "did you mean gus"),
        ([{"student": "gus"}, {"student": "hall", "consent": False}], "match nobody in the log: hall"),
        ([{"student": "hal", "consent": True}], "refusal is on record: hal"),
    ],
)
def test_a_roster_that_the_records_contradict_stores_nothing(lessons, students, cause):
    for student in ("gus", "hal"):
        lessons.decide(student, "p1")
    trial = Trial(lessons)
    trial.post("/admin/consents", {"students": {"hal": False}}, 204)
    reply = trial.post("/admin/studies/assign", {"study": trial.name, "students": students}, 422)
    assert cause in reply["error"]["message"]
    assert trial.total("assigned") == 0


def test_ids_and_classes_that_differ_only_in_case_share_a_condition(lessons):
    trial = Trial(lessons)
    pairs = [(f"ivy{number}", f"IVY{number}") for number in range(12)]
    placed = trial.assign([{"student": name} for pair in pairs[:6] for name in pair], force=True)
    placed |= trial.assign([{"student": lower} for lower, _ in pairs[6:]])
    placed |= trial.assign([{"student": upper} for _, upper in pairs[6:]], force=True)
    assert all(placed[lower] == placed[upper] for lower, upper in pairs)
    assert sorted(Counter(placed.values()).values()) == [12, 12]
    assert all(trial.condition(lower.title()) == placed[lower] for lower, _ in pairs)

    trial.post("/admin/studies/close", {"study": trial.name})
    trial.post("/admin/studies", trial.design | {"name": f"{trial.name}-2", "unit": "class"})
    classes = [Newcomer("s1", "7a", None), Newcomer("s2", "7A", None)]
    assert len(set(lessons.deployment.call(enrol, f"{trial.name}-2", classes).values())) == 1


def test_a_command_in_the_wrong_folder_makes_no_database(cli, tmp_path):
    env = {"PRECEPTOR_DATABASE_URL": ""}
    cli("student", "consent", "ada", "--given", env=env, fails=f"no Preceptor database at {tmp_path}")
    assert not list(tmp_path.iterdir())
    (tmp_path / "preceptor.db").touch()
    cli("study", "list", env=env, fails="no Preceptor database")
    cli("migrate", env=env)
    assert cli("study", "list", env=env) == "No studies yet\n"


def test_an_episode_that_a_token_opened_never_keeps_a_score_out(lessons):
    def token(student):
        return lessons.service.post("/tokens", {"tutor": lessons.tutor, "student": student})["token"]

    for student, episode, by_token in [
        *[("mixed", "decoy", True), ("mixed", "real", False)],
        *[("browser", "real", True), ("browser", "a decoy", True)],
        *[("twice", "one", False), ("twice", "two", False)],
    ]:
        lessons.decide(student, "p1", episode=episode, key=token(student) if by_token else None)
    sheet = [Graded(name, None, {"posttest": 0.5}) for name in ("mixed", "browser", "twice", "Mixed")]
    matching = lessons.deployment.call(match_scores, lessons.tutor, sheet)
    pseudonyms = lessons.deployment.call(Pseudonyms.read)
    assert [entry.key.episode for entry in matching.entries] == [
        pseudonyms.episode(student, "real") for student in ("mixed", "browser")
    ]
    assert matching.unmatched == [
        ("twice", "has several episodes; name one with `episode`"),
        ("Mixed", "not in the log; did you mean mixed?"),
    ]


def test_a_cohort_that_only_a_token_names_picks_no_condition(lessons):
    trial = Trial(lessons, unit="class")
    placed = trial.assign([{"student": f"in {room}", "cohort": room} for room in "ab"])
    preferred = next(room for room in "ab" if placed[f"in {room}"] == "new")
    token = trial.post("/tokens", {"tutor": lessons.tutor, "student": "picker"})["token"]
    assert trial.condition("picker", cohort=preferred, key=token) == "old"  # the live policy
    assert trial.total("assigned") == 2
