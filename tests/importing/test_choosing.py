"""Which columns become features: never an outcome by default, and always a confounder on request."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from preceptor.core.errors import InvalidInput
from preceptor.core.tutor import Tutor
from preceptor_training.data.checking import make_dataset
from preceptor_training.importing.screening import Screening, Severity

BEFORE = ("--state", "before")
STUDENTS = 400


def noise(seed):
    return np.random.default_rng(seed).normal(size=STUDENTS)


def make_trial(effect=1.0, seed=0):
    """A row for each student, with a coin flip for the action."""
    shown, prior, luck = noise([seed, 0]) > 0, noise([seed, 1]), noise([seed, 2])
    return pd.DataFrame(
        {
            "student": [f"s{number}" for number in range(STUDENTS)],
            "action": np.where(shown, "WE", "PS"),
            "prior": prior,
            "reward": effect * shown + 0.5 * prior + luck,
        }
    )


def effect_given_features(dataset):
    frame = dataset.table[["action", "reward"]].join(
        pd.DataFrame(dataset.decisions.features[:, : len(dataset.tutor.features)]).add_prefix("x")
    )
    return smf.ols("reward ~ " + "+".join(frame.columns.drop("reward")), frame).fit().params["action[T.WE]"]


OUTCOMES = {
    "rescaled": lambda log: {"y": 5 - 20 * log["reward"]},
    "transformed": lambda log: {"y": np.exp(log["reward"])},
    "pass mark": lambda log: {"y": log["reward"] > 1},
    "empty on failure": lambda log: {"y": pd.Series(noise(7)).where(log["reward"] > 0)},
    "copy of a copy": lambda log: {"y": pd.Series(noise(7)).where(log["reward"] > 0), "z": np.exp(noise(7))},
    "second test": lambda log: {"y": log["reward"] + 0.5 * noise(7)},
    "one arm only": lambda log: {"y": (log["action"] == "WE") & (noise(7) > 0) | (log.index < 3)},
    "the action's code": lambda log: {"y": 1 + (log["action"] == "WE")},
    "mediator": lambda log: {"y": (log["action"] == "WE") + noise(7), "probability": 0.5},
}


@pytest.mark.parametrize("options", [(), BEFORE])
@pytest.mark.parametrize("kind", OUTCOMES)
def test_an_outcome_is_refused_and_the_pasted_command_leaves_it_out(refusal, kind, options):
    log = make_trial()
    # With the reward last, the layout of the file gives nothing away.
    log = log.drop(columns="reward").assign(**OUTCOMES[kind](log), reward=log["reward"])
    message, paste = refusal(log, *options)
    assert "\n  y " in message
    dataset = paste()
    assert dataset.tutor.features == ("prior",)
    assert effect_given_features(dataset) == pytest.approx(1, abs=0.25)


def test_only_keep_overrules_conclusive_evidence(refusal, tmp_path):
    log = make_trial().assign(y=lambda log: 2 * log["reward"])
    Tutor(name="given", features=("prior", "y"), actions={"PS": (), "WE": ()}).write(tmp_path / "t.toml")
    for options in (["--features", "prior,y"], ["--features", "*"], ["--tutor", tmp_path / "t.toml"]):
        message, paste = refusal(log, *options)
        assert "y is a copy of the reward" in message
        assert paste(-1).tutor.features == ("prior", "y")
    assert "reward is a copy of the reward" in refusal(log, "--features", "reward")[0]


def test_an_ignored_outcome_still_exposes_its_copies(refusal):
    log = make_trial()
    log = log.assign(**OUTCOMES["copy of a copy"](log))
    assert "z is a copy of the outcome y" in refusal(log, *BEFORE, "--ignore", "y")[0]


def test_a_flag_for_having_a_reward_is_an_outcome(refusal):
    log = make_trial().assign(stayed=noise(7) > -1)
    message, _ = refusal(log.assign(reward=log["reward"].where(log["stayed"])), *BEFORE)
    assert "stayed tells whether the reward is known" in message


def test_a_table_is_refused_until_its_features_are_chosen(refusal):
    message, paste = refusal(make_trial().assign(minutes=noise(7), school=1, name="text"))
    assert all(f"{column} " in message for column in ("minutes", "school"))
    assert "Left out (text): name" in message
    assert paste().tutor.features == ("prior",)


@pytest.mark.parametrize("logged", [False, True])
def test_a_confounder_is_imported(run_import, refusal, logged):
    log = make_trial(effect=0)
    chance = 1 / (1 + np.exp(2 * log["prior"]))
    shown = np.random.default_rng(7).random(STUDENTS) < chance
    log["action"] = np.where(shown, "WE", "PS")
    if logged:
        log["probability"] = np.where(shown, chance, 1 - chance)
    for dataset in (run_import(log, *BEFORE)[0], refusal(log)[1]()):
        assert dataset.tutor.features == ("prior",)
        assert effect_given_features(dataset) == pytest.approx(0, abs=0.3)


def test_a_column_that_could_be_a_confounder_or_a_result_gets_a_command_for_each(refusal):
    log = make_trial().assign(y=lambda log: (log["action"] == "WE") + noise(7))
    message, paste = refusal(log[["student", "prior", "action", "y", "reward"]])
    assert message.index("If y came after the action") < message.index("If the tutor chose by y")
    assert (paste(0).tutor.features, paste(1).tutor.features) == (("prior",), ("prior", "y"))


@pytest.mark.parametrize("logged", [{}, {"probability": 0.5}])
def test_parts_that_add_up_to_the_reward_are_outcomes(run_import, refusal, logged):
    log = make_trial(effect=0.1).assign(**logged)
    parts = {"one": log["reward"] / 2 + noise(7), "other": log["reward"] / 2 - noise(7)}
    log = log.drop(columns="reward").assign(**parts, reward=log["reward"]).round(1)
    for options in ([], BEFORE, ["--features", "prior,one,other"]):
        message, paste = refusal(log, *options)
        assert "add up to the reward (one, other)" in message
        assert paste().tutor.features == ("prior",)


def test_a_gain_beside_the_prior_score_is_refused(run_import, refusal):
    log = make_trial(effect=0.1).assign(prior=lambda log: 3 * log["prior"])
    log["gain"] = log["reward"] - log["prior"]
    assert "gain is one of several" in refusal(log, *BEFORE, "--keep", "prior")[0]
    assert run_import(log, "--features", "prior")[0].tutor.features == ("prior",)


@pytest.mark.parametrize(
    ("interaction", "options"), [(0, []), (0, ["--features", ""]), (1, ["--features", "prior"])]
)
def test_false_probabilities_are_not_hidden_by_leaving_out_the_confounder(refusal, interaction, options):
    log = make_trial(effect=0).drop(columns="reward").assign(probability=0.5, y=noise(7))
    log.insert(0, "row_id", log.index)
    cause = log["y"] * (np.sign(log["prior"]) if interaction else 1)
    log = log.assign(action=np.where(cause + noise(8) / 2 > 0, "WE", "PS"), reward=cause + noise(9))
    message, paste = refusal(log, *options)
    assert "y came after the action" in message and "so that the probabilities are wrong" in message
    assert "y" not in paste(interaction).tutor.features
    adjusted = paste(1 - interaction)
    assert "y" in adjusted.tutor.features and adjusted.table["probability"].isna().all()


def test_a_result_that_leaves_the_effect_standing_can_be_left_out(run_import):
    log = make_trial().assign(probability=0.5, y=lambda log: (log["action"] == "WE") + noise(7))
    assert len(run_import(log[[*log.columns.drop("reward"), "reward"]], "--features", "prior")[0]) == STUDENTS


def test_a_pretest_in_marks_is_not_dropped_in_silence(run_import, refusal):
    log = make_trial().assign(pretest=np.arange(STUDENTS) % 21)
    message, paste = refusal(log, "--features", "prior")
    assert "--max-score" in message
    assert (paste(0).tutor.features, paste(1).tutor.features) == (("prior", "pretest_feature"), ("prior",))
    assert run_import(log, "--features", "prior", "--max-score", 20)[0].table["pretest"].max() == 1


def test_a_tutors_strict_rule_is_imported(run_import, refusal):
    log = make_trial().assign(action=lambda log: np.where(log["prior"] < 0, "WE", "PS"))
    assert run_import(log, *BEFORE)[0].tutor.features == ("prior",)
    for options in ([], ["--features", "prior"]):
        assert refusal(log, *options)[1]().tutor.features == ("prior",)


def test_a_strong_predictor_is_imported_whatever_its_name(run_import):
    log = make_trial().assign(final_score=lambda log: log["reward"] - (log["action"] == "WE") + noise(7) / 3)
    assert run_import(log, *BEFORE)[0].tutor.features == ("prior", "final_score")


def test_honest_features_are_seldom_refused():
    tutor, refused = Tutor(name="trial", features=(), actions={"PS": (), "WE": ()}), 0
    for seed in range(40):
        log = make_trial(seed=seed).assign(probability=0.5)
        columns = {"prior": log["prior"].to_numpy(), "rare": 1.0 * (noise([seed, 3]) > 2.3)}
        columns["sparse"] = np.where(log["prior"] > 1, np.exp(3 * noise([seed, 4])), np.nan)
        found = Screening(columns, make_dataset(tutor, log)).objections(columns)
        refused += any(objection.severity >= Severity.STRONG for objection in found.values())
    assert refused <= 1


def test_an_arm_on_each_of_a_students_rows_is_one_draw(run_import):
    log = make_trial()[:40].assign(probability=0.5)
    traits = log.assign(**{f"trait{seed}": noise(seed)[:40] for seed in range(5, 10)})
    rows = traits.merge(pd.Series(np.arange(25), name="turn"), "cross").drop(columns="reward")
    assert len(run_import(rows, *BEFORE)[0].tutor.features) == 7


def test_a_pretest_is_enough_and_its_copy_is_no_outcome(run_import, refusal):
    pretest = np.random.default_rng(0).uniform(0, 0.9, STUDENTS)
    log = make_trial()[["student", "action"]].assign(pretest=pretest, posttest=pretest + 0.05)
    dataset, _ = run_import(log)
    assert (dataset.tutor.features, dataset.tutor.reward) == ((), "nlg")
    assert run_import(log.assign(marks=20 * pretest), *BEFORE)[0].tutor.features == ("marks",)
    assert run_import(log, "--features", "pretest")[0].tutor.reward == "nlg"
    assert refusal(log.assign(school=1))[1]().tutor.features == ()


def test_a_rows_own_result_needs_state_after(run_import, refusal, log):
    log["reward"] = np.random.default_rng(1).integers(0, 2, len(log))
    total = log.groupby("student")["reward"].cumsum()
    for result in (1 - log["reward"], total):
        message, paste = refusal(log.assign(y=result), *BEFORE)
        assert "--state after" in message
        assert paste().tutor.features == ("mastery", "hints")
        assert "y" in run_import(log.assign(y=result), "--state", "after")[0].tutor.features
    assert "y" in run_import(log.assign(y=total - log["reward"]), *BEFORE)[0].tutor.features


def test_a_row_count_is_no_copy_of_a_final_reward(run_import, log):
    log = log.assign(turn=log.index % 2, student=log.index // 2)
    assert (
        "turn" in run_import(log.assign(reward=log["turn"] * (1 + log["mastery"])), *BEFORE)[0].tutor.features
    )


def test_state_after_does_not_make_a_final_result_early(run_import, refusal):
    log = make_trial().drop(columns="prior").assign(y=lambda log: log["reward"] + noise(7))
    log = log.merge(pd.Series(np.arange(3), name="turn"), "cross")
    assert refusal(log, "--state", "after")[1]().tutor.features == ("turn",)
    assert run_import(log, "--state", "after", "--features", "y")[0].tutor.features == ("y",)


@pytest.mark.parametrize("options", [BEFORE, ("--state", "after")])
def test_every_form_of_the_gain_is_an_outcome(refusal, log, options):
    pre, post = np.repeat(np.random.default_rng(1).random((2, 30)), 6, axis=1)
    forms = {"y": (40 * post).round(), "delta": post - pre, "wirkung": (post - pre) / np.sqrt(1 - pre)}
    dataset = refusal(log.assign(prior=20 * pre, **forms, pretest=pre, posttest=post), *options)[1]()
    assert dataset.tutor.features == ("mastery", "hints", "prior")


def test_patterns(run_import):
    log = make_trial().assign(**{"Prior [a]": noise(5), "Prior note": "text", "Done?": noise(6), "Dones": 1})
    log["probability"] = 0.5

    def features(*options):
        dataset, _ = run_import(log, *options)
        assert dataset.table["probability"].notna().all()
        return dataset.tutor.features

    assert features("--features", "pr*") == ("prior", "Prior [a]")
    assert features("--features", "Pr*", "--ignore", "*[a]") == ("prior",)
    assert features("--features", "Done?") == ("Done?",)
    assert features(*BEFORE, "--ignore", "p*") == ("Done?", "Dones")


def test_the_command_survives_a_shell(run_import, tmp_path):
    names = ["it's $HOME", "a, b", "$(echo x); `echo y`", "--out", 'say "x" * 2 \\', "größe!"]
    file = tmp_path / "my log's & more.csv"
    columns = {name: noise(seed) for seed, name in enumerate(names, 10)}
    make_trial().drop(columns="reward").assign(**columns).to_csv(file, index=False)
    with pytest.raises(InvalidInput) as raised:
        run_import(file)
    echo = shlex.join([sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[2:]))"])
    script = f'preceptor() {{ {echo} "$@"; }}\n{raised.value.message.splitlines()[-1]}'
    words = json.loads(subprocess.run(["sh", "-c", script], capture_output=True, check=True).stdout)
    del words[words.index("--out") : words.index("--out") + 2]
    assert set(run_import(words[0], *words[1:])[0].tutor.features) == {"prior", *names}


@pytest.mark.parametrize(("reward", "options"), [("complete", BEFORE), ("problem_count", ())])
def test_real_trials_keep_only_what_came_before(refusal, real_data, reward, options):
    trials = pd.read_csv(real_data / "assistments_trials.csv", dtype=str, keep_default_na=False)
    prior = tuple(column for column in trials if column.startswith(("Prior", "Z-Scored")))
    for _, trial in list(trials.groupby("problem_set"))[3:6]:
        _, paste = refusal(
            trial, "--student", "User ID", "--action", "condition", "--reward", reward, *options
        )
        assert paste().tutor.features == prior
