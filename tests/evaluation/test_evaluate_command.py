import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from preceptor.core.bundle import MANIFEST_FILE, Bundle
from preceptor.core.errors import InvalidInput
from preceptor_training.algorithms.bundling import train
from preceptor_training.data.folder import write_dataset
from preceptor_training.evaluation.evaluation import evaluate
from preceptor_training.simulation.playing import simulate
from preceptor_training.simulation.tutors import ITS1, ITS2


@pytest.fixture(scope="module")
def dataset():
    """A posttest that plainly rewards PS."""
    played = simulate(ITS1, 300)
    share = (played.table["action"] == "PS").groupby(played.decisions.episode).transform("mean")
    scores = {"pretest": 0.0, "posttest": share, "training_minutes": 60.0, "finished": True}
    return replace(played, table=played.table.assign(**scores))


@pytest.fixture(scope="module")
def solving(dataset):
    return train("constant", [dataset], {"action": "PS"}).bundle


def having_seen(bundle, dataset):
    manifest = bundle.manifest.model_copy(deep=True)
    manifest.tutors[0].episodes = dataset.episode_hashes()
    return Bundle(bundle.files | {MANIFEST_FILE: manifest.model_dump_json().encode()})


def test_the_command_prints_json_and_writes_a_report_without_torch(cli, tmp_path, dataset, solving):
    features = pd.DataFrame(dataset.decisions.features, columns=dataset.tutor.features)
    write_dataset(dataset.tutor, dataset.table.join(features), tmp_path / "class")
    solving.write(tmp_path / "policy")
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    result = json.loads(cli("evaluate", "policy", "class", "--json", "--out", "report"))
    assert result["verdict"] == "better" and result["gain_low"] < 0.5 < result["gain_high"]
    assert result["baseline_value"] == pytest.approx(dataset.episodes["reward"].mean())
    assert result["value"] == pytest.approx(result["baseline_value"] + result["gain"])
    assert pd.read_csv(tmp_path / "report/table-gains.csv")["gain"][0] == pytest.approx(result["gain"])
    assert result["summary"] in (tmp_path / "report/report.html").read_text()


def test_a_policy_does_not_beat_itself(dataset, solving):
    result = evaluate(solving, dataset, against=solving)
    assert (result.verdict, result.gain, result.students_needed) == ("inconclusive", 0, None)
    assert result.value == evaluate(solving, dataset).value


def test_students_whom_either_bundle_saw_are_left_out_whatever_their_ids(dataset, solving):
    rival = having_seen(solving, dataset.select(np.arange(300) < 100))
    renamed = replace(dataset, table=dataset.table.assign(student="x" + dataset.table["student"]))
    result = evaluate(solving, renamed, against=rival)
    assert (result.diagnostics.students, result.diagnostics.students_left_out) == (200, 100)
    assert any("100 students were seen in training" in note for note in result.notes)
    with pytest.raises(InvalidInput, match="300 of the 300 students were seen in training"):
        evaluate(having_seen(solving, dataset), renamed)


def test_what_cannot_be_evaluated_is_refused_with_its_cause(dataset, solving):
    with pytest.raises(InvalidInput, match="no policy for tutor its2"):
        evaluate(solving, simulate(ITS2, 2))
    with pytest.raises(InvalidInput, match="a pretest, a posttest and training_minutes"):
        evaluate(solving, replace(dataset, table=dataset.table.assign(posttest=np.nan)))
    with pytest.raises(InvalidInput, match="no decisions"):
        evaluate(solving, dataset.select(np.zeros(300, dtype=bool)))


def test_students_who_are_still_working_are_named_as_such(dataset, solving):
    working = dataset.decisions.episode < 90
    table = dataset.table.assign(
        episode_in_progress=working, finished=~working, posttest=dataset.table["posttest"].mask(working)
    )
    result = evaluate(solving, replace(dataset, table=table))
    assert result.diagnostics.still_working == 90
    assert result.notes[0].startswith("90 episodes are still in progress")
    assert result.gain_low < 0.5 < result.gain_high


def test_against_a_rival_the_diagnostics_are_of_both():
    played = simulate(ITS2, 60)
    even, expert = (train(name, [played]).bundle for name in ("random", "expert"))
    paired, alone = evaluate(even, played, against=expert).diagnostics, evaluate(expert, played).diagnostics
    assert paired.effective_sample_size == 0
    assert paired.problem_level_gain.gain == pytest.approx(-alone.problem_level_gain.gain, abs=0.005)
