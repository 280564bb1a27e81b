import numpy as np
import pandas as pd
import pytest

from preceptor.core.errors import InvalidInput
from preceptor.core.tutor import Tutor

BEFORE = ("--state", "before")


@pytest.fixture
def run_import(run_import):
    """These tests say that the features came first, unless they choose them in another way."""

    def run(source, *options):
        chosen = {"--state", "--features", "--tutor"} & set(map(str, options))
        return run_import(source, *options, *(() if chosen else BEFORE))

    return run


def each_student(values):
    return np.repeat(values, 6)


def test_the_command_imports_without_the_train_extra(cli, log, tmp_path):
    log.rename(columns={"student": "Who", "action": "Shown"}).to_csv(tmp_path / "log.csv", index=False)
    for package in ("torch", "sklearn", "scipy"):
        (tmp_path / f"{package}.py").write_text(f"raise SystemExit('{package} was imported')")
    summary = cli(
        "import",
        "log.csv",
        "--name",
        "logic",
        "--student",
        "who",
        "--action",
        "shown",
        "--out",
        "logs",
        *BEFORE,
    )
    assert "Students: 30" in summary
    assert f"WE {(log['action'] == 'WE').mean():.1%}" in summary
    assert "Features (2): mastery, hints" in summary


def test_state_after_shifts_within_a_student_and_keeps_every_reward(run_import, log):
    log = log.assign(reward=np.arange(180.0)).sort_values("problem", kind="stable")
    dataset, _ = run_import(log, "--state", "after")
    earlier = log.groupby("student")[["mastery", "hints"]].shift()
    np.testing.assert_array_equal(dataset.decisions.features, earlier.astype("float32"))
    assert list(dataset.table["reward"]) == list(log["reward"])


def test_rows_are_ordered_by_time(run_import, log):
    log["when"] = pd.date_range("2024-01-12", periods=180, freq="h").strftime("%d/%m/%Y %H:%M")
    dataset, _ = run_import(log.sample(frac=1, random_state=0), "--at", "when")
    assert set(dataset.table.groupby("student")["problem"].sum()) == {"p0p1p2p3p4p5"}
    mastery = log.set_index(["student", "problem"])["mastery"][
        pd.MultiIndex.from_frame(dataset.table[["student", "problem"]])
    ]
    np.testing.assert_allclose(dataset.decisions.features[:, 0], mastery, rtol=1e-6)


def test_only_the_state_becomes_features(run_import, log):
    rng = np.random.default_rng(1)
    kept = {"constant": 1, "copy": log["hints"], "Level": log.index % 3, "ruleScore": rng.random(180)}
    kept |= {"age": each_student(rng.integers(18, 22, 30)), "unused": np.nan}
    others = {
        "r": np.where(log["problem"] == "p5", rng.random(180), 0),
        "teacher_id": 3,
        "classId": log.index % 4,
        "n": np.arange(180),
        "logged": 1.7e9 + 40 * np.arange(180),
        "comment": "fine",
    }
    dataset, summary = run_import(log.assign(**kept, **others))
    assert dataset.tutor.features == ("mastery", "hints", *kept)
    assert "Left out (id): teacher_id, classId, n" in summary
    assert "Left out (timestamp): logged" in summary
    assert "Left out (on last rows alone): r" in summary
    assert "Left out (text): comment" in summary
    assert "Fixed for each student: age." in summary


def test_the_summary_lists_every_column(run_import, log):
    many = {f"{kind}{n}": cell for n in range(60) for kind, cell in (("number", n), ("word", "text"))}
    wide = pd.concat([log, pd.DataFrame(many, log.index)], axis=1)
    assert set(wide.columns) <= set(run_import(wide)[1].replace(",", " ").split())


def test_features_can_be_asked_for(run_import, log):
    log = log.assign(pretest=each_student(np.linspace(0, 1, 30)), level=log.index % 3)
    assert run_import(log)[0].tutor.features == ("mastery", "hints", "level_feature")
    assert run_import(log, "--features", "Hints, mastery")[0].tutor.features == ("hints", "mastery")
    dataset, _ = run_import(log, "--pretest", "pretest", "--keep", "pretest", "--ignore", "hints,level")
    assert dataset.tutor.features == ("mastery", "pretest_feature")


def test_both_tests_make_the_reward_nlg(run_import, log):
    log = log.assign(pre=15, post=np.where(log["problem"] == "p5", 18, np.nan), iso=10, reward=1)
    log.loc[log["student"] == "s0", "post"] = np.nan
    tests = [
        "--pretest",
        "pre",
        "--posttest",
        "post",
        "--named-posttest",
        "isomorphic=iso",
        "--max-score",
        20,
    ]
    episodes = run_import(log, *tests)[0].episodes
    np.testing.assert_allclose(episodes["reward"], [np.nan] + [0.15 / 0.5] * 29)
    assert set(episodes["posttest_isomorphic"]) == {0.5}
    assert set(run_import(log, *tests, "--reward-kind", "logged")[0].episodes["reward"]) == {6}


def test_tests_that_do_not_fit_never_give_way_to_another_reward(run_import, log):
    log = log.assign(pretest=14, posttest=18, reward=1)
    with pytest.raises(InvalidInput, match=r"column pretest: '14' is outside 0 to 1.*--max-score"):
        run_import(log)
    np.testing.assert_allclose(run_import(log, "--max-score", 20)[0].episodes["reward"], 0.2 / 0.3**0.5)
    for options in (["--reward", "reward"], ["--reward-kind", "logged"], ["--ignore", "pretest,posttest"]):
        assert set(run_import(log, *options)[0].episodes["reward"]) == {6}


def test_a_result_repeated_on_every_row_counts_once(run_import, log):
    dataset, _ = run_import(log.assign(gain=each_student(np.arange(30))), "--reward", "gain")
    assert list(dataset.episodes["reward"]) == list(range(30))


def test_forced_problems(run_import, log):
    log.loc[log["problem"] == "p2", "action"] = "PS"
    log.loc[(log["problem"] == "p3") & (log.index < 30), ["problem", "action"]] = ["rare", "WE"]
    log.loc[log["problem"] == "p4", "action"] = "WE"
    log["chosen_by"] = np.where(log["problem"] == "p4", "Student", "tutor")
    dataset, summary = run_import(log)
    assert list(dataset.table["allowed"]) == list(np.where(log["problem"] == "p2", "PS", ""))
    assert "Forced problems: 1, with 30 decisions (always PS: p2)" in summary


def test_a_run_of_the_usual_action_is_not_forced(run_import, log):
    log["action"] = np.where(log.index.isin([0, 7, 14]), "WE", "PS")
    assert run_import(log)[0].free.all()


def test_a_log_that_says_what_was_allowed_is_believed(run_import, log):
    log.loc[log["problem"] == "p2", "action"] = "PS"
    dataset, _ = run_import(log.assign(open=np.where(log.index == 2, "ps", "PS, we")), "--allowed", "open")
    assert list(np.flatnonzero(~dataset.free)) == [2]


def test_a_two_level_log_shows_its_action_table(run_import, tmp_path):
    actions = ["PS", "elicit", "WE", "tell", "FWE", "tell", "Elicit"]
    level = ["Problem" if action.isupper() else "step" for action in actions]
    log = pd.DataFrame({"action": actions, "kind": level, "x": 1}).merge(
        pd.Series(["a", "b"], name="student"), "cross"
    )
    dataset, _ = run_import(log, "--level", "kind")
    assert dataset.tutor.actions == {"PS": ("elicit",), "WE": ("tell",), "FWE": ("elicit", "tell")}
    assert list(dataset.free[::2]) == [True, False, True, False, True, True, True]

    Tutor(
        name="given", features=("X",), actions={"PS": ("elicit",), "WE": ("tell",), "FWE": ("tell",)}
    ).write(tmp_path / "t.toml")
    with pytest.raises(InvalidInput, match="line 14: the action elicit was not allowed"):
        run_import(log, "--level", "kind", "--tutor", tmp_path / "t.toml")
    assert run_import(log[:12], "--level", "kind", "--tutor", tmp_path / "t.toml")[0].tutor.features == ("X",)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, ["--cohort", "course"], "has no column course"),
        ({}, ["--ignore", "hint"], "did you mean hints"),
        ({"student": "s1"}, [], "only one student"),
        ({"action": "PS"}, [], "only one action"),
        ({"action": ["PS", "WE", "NA"] * 60}, [], "line 4, column action: 'NA' names no action"),
        ({"hints": [1, 2, "many"] * 60}, [], "line 4, column hints: 'many' is not a number"),
        ({"hints": [1, -np.inf] * 90}, [], "line 3, column hints: '-inf' is infinite"),
        ({"reward": [1, 1e300] * 90}, [], "line 3, column reward: .* too large"),
        ({"pre": 14}, ["--pretest", "pre"], "--max-score"),
        ({"pre": 0.5}, ["--pretest", "pre", "--max-score", 20], "no score above 1"),
        ({"pre": [0.1, 0.2] * 90}, ["--pretest", "pre"], "line 3, column pre: '0.2' differs"),
        ({"posttest": [18] * 174 + [81] * 6}, ["--max-score", 20], "line 176, column posttest: '81'"),
        ({"pretest": 14, "posttest": 18}, [], "--max-score"),
        ({"pretest": 14, "post": 0.5}, ["--posttest", "post"], "--max-score"),
        ({"chosen_by": ["student", "system"] * 90}, [], "line 3, column chosen_by: 'system'"),
        ({"level": ["problem", "step", "hint"] * 60}, [], "line 4, column level: 'hint'"),
        ({"p": 0}, ["--probability", "p"], "is not a probability"),
        ({"allowed": "PS"}, [], "the action WE was not allowed"),
        ({}, ["--reward-kind", "nlg"], "needs --pretest and --posttest"),
        ({"pretest": 1}, ["--max-score", 0], "above 0"),
        ({"action": ["PS", "W\tE"] * 90}, [], "line 3, column action: .* control character"),
        ({"probability": 50}, [], "is not a probability"),
        ({"student": ["1.23457E+11", "s1"] * 90}, [], "line 2, column student"),
        ({"episode": "1.23457E+11"}, [], "line 2, column episode"),
        ({"problem": "1.23457E+11"}, [], "line 2, column problem"),
        ({"student": range(180)}, ["--state", "after"], "each episode has one row"),
        ({"sex": ["f", "m"] * 90}, ["--features", "sex"], "'f' is text, like most of the column"),
        ({}, ["--features", "Prior*"], "matches none"),
        ({}, ["--name", "my tutor"], "name"),
    ],
)
def test_bad_input_is_named(run_import, log, change, options, message):
    with pytest.raises(InvalidInput, match=message):
        run_import(log.assign(**change), *options)
