import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from preceptor.core.columns import LARGEST_NUMBER, PROBLEM, STEP
from preceptor.core.errors import InvalidInput
from preceptor.core.tracking.features import FEATURES, GROUPS
from preceptor.core.tracking.offline import track
from preceptor.core.tracking.steps import make_steps, problem_keys, skill_positions
from preceptor.core.tracking.tracker import Tracker
from preceptor.core.tutor import Tutor

ACTIONS = {"watch": [], "try": []}
TUTOR = Tutor(name="algebra", skills=["add", "divide", "factor"], actions=ACTIONS)
TRACKER = Tracker(TUTOR)
# problem, skills, elicit, correct, hints, seconds, at
LESSON = [
    ("a", ["add"], False, None, 0, 10, 0),
    ("a", ["add"], True, True, 0, 20, 30),
    ("a", ["divide"], True, False, 2, 2, 60),
    ("b", ["add", "divide"], True, True, 1, 40, 4060),
    ("b", [], False, None, None, None, 4100),
]


def steps_of(events):
    return make_steps(TUTOR, *zip(*events, strict=True))


def read(events, level, problem=None, skills=None):
    """One event at a time, with the state going through its bytes, as in the service."""
    state = TRACKER.initial_states(1)
    for event in events:
        TRACKER.update(state, steps_of([event]))
        state = np.frombuffer(state.tobytes(), TRACKER.state_type).copy()
    row = TRACKER.read(state, np.array([level]), problem_keys([problem]), skill_positions(TUTOR, [skills]))
    return dict(zip(FEATURES, row[0].tolist(), strict=True))


def check(features, **expected):
    assert {name: features[name] for name in expected} == pytest.approx(expected, nan_ok=True)


def test_the_five_groups_have_the_published_sizes():
    assert [sum(len(measure.scopes) for measure in group) for group in GROUPS.values()] == [
        10,
        29,
        35,
        57,
        11,
    ]
    assert len(TUTOR.features) == 142


def test_values_within_a_problem():
    features = read(LESSON, STEP, "b", ["divide", "factor"])
    check(features, pctElicit=3 / 5, pctElicitProblem=1 / 2, pctElicitLastProblem=2 / 3, nTellSinceElicit=1)
    check(
        features, time=72, timeSession=40, avgTime=18, avgTimeTell=10, timeLastStep=np.nan, timeLastBreak=4000
    )
    check(features, nProblems=2, nBreaks=1, nNewSkills=2, nUpcomingSkills=2, nUpcomingNewSkills=1)
    check(features, nStepsSkill=1, nStepsSinceSkill=3, nStepsSinceWeakestSkill=1, avgSkillsPerStep=1)
    check(features, pctCorrect=2 / 3, pctUnaided=1 / 3, pctCorrectSkill=1 / 2, pctQuickWrong=1 / 3)
    check(features, pctCorrectAfterTell=1, pctCorrectAfterWrong=1, pctCorrectFirstTry=1 / 2)
    check(features, pctCorrectLately=1.49 / 2.19, pctCorrectRecent=(0.95**2 + 1) / (0.95**2 + 0.95 + 1))
    check(features, nStepsSinceWrong=2, nCorrectSinceWrong=1, nTellSinceWrong=1, nWrongSinceCorrect=0)
    check(features, nHints=3, nHintsSession=1, pctHinted=2 / 3, avgTimeHinted=21, nStepsSinceHint=1)


@pytest.mark.parametrize(("level", "problem"), [(PROBLEM, None), (PROBLEM, "b"), (STEP, "c")])
def test_a_new_problem_makes_the_current_one_the_last(level, problem):
    check(read(LESSON, level, problem), nStepsProblem=0, pctCorrectProblem=np.nan, nStepsLastProblem=2)


def test_the_weakest_skill_is_among_the_upcoming_ones():
    check(read(LESSON[:3], STEP, "a", ["add", "divide", "factor"]), nWrongWeakestSkill=1)
    check(read(LESSON[:3], STEP, "a", ["add"]), nWrongWeakestSkill=0, nCorrectWeakestSkill=1)


def test_what_is_undefined_is_nan():
    check(read([], PROBLEM), nSteps=0, pctCorrect=np.nan, avgTime=np.nan)
    check(read(LESSON, STEP), nStepsSkill=np.nan, nHintsSkill=np.nan, nUpcomingNewSkills=np.nan)


def test_faulty_clocks_are_harmless():
    events = [("a", [], True, None, None, seconds, None) for seconds in (-28851, 1.3e6, 200)]
    check(read(events, STEP), time=2000, avgTime=1000, pctCorrect=np.nan, pctHinted=np.nan, nBreaks=0)


numbers = st.none() | st.floats() | st.floats(0, 5000)
events = st.tuples(
    st.sampled_from([None, "a", "b", "c"]),
    st.lists(st.sampled_from(TUTOR.skills), max_size=4),
    st.booleans(),
    st.none() | st.booleans(),
    numbers,
    numbers,
    numbers,
)


@given(st.lists(st.tuples(st.integers(0, 2), events), min_size=1, max_size=14))
def test_offline_features_are_the_online_ones_and_bounded(log):
    episode, rows = np.array([who for who, _ in log]), [event for _, event in log]
    expected = []
    for row, (problem, skills, *_) in enumerate(rows):
        past = [event for who, event in log[:row] if who == episode[row]]
        last = next((event[0] for event in reversed(past) if event[0]), None)
        if not past or problem not in (None, last):
            of_problem = [name for event in rows if problem and event[0] == problem for name in event[1]]
            expected.append((row, PROBLEM, read(past, PROBLEM, problem, of_problem)))
        expected.append((row, STEP, read(past, STEP, problem, skills)))
    tracked = track(TUTOR, episode, steps_of(rows))
    assert list(zip(tracked.row, tracked.level, strict=True)) == [found[:2] for found in expected]
    np.testing.assert_array_equal(tracked.features, [list(found[2].values()) for found in expected])
    assert not ((tracked.features < 0) | (tracked.features > LARGEST_NUMBER)).any()


def test_offline_decisions_can_be_chosen():
    steps, episode = steps_of(LESSON), np.zeros(5, dtype=int)
    tracked = track(TUTOR, episode, steps, decided=np.arange(5) == 4, opens=np.arange(5) < 2)
    assert (tracked.row.tolist(), tracked.level.tolist()) == ([0, 1, 4], [PROBLEM, PROBLEM, STEP])
    assert track(TUTOR, episode[:0], steps[episode[:0]]).features.shape == (0, 142)


def test_a_tutor_may_track_a_subset_and_no_skills(tmp_path):
    Tutor(name="t", skills=[], features=["nWrong", "nSteps"], actions=ACTIONS).write(tmp_path / "t.toml")
    tutor = Tutor.read(tmp_path / "t.toml")
    steps = make_steps(tutor, [None] * 3, [None] * 3, [True] * 3, correct=[False, True, True])
    assert track(tutor, np.zeros(3, dtype=int), steps).features[-1].tolist() == [1, 2]


def test_unknown_names_are_refused():
    with pytest.raises(InvalidInput, match="no skill subtract"):
        skill_positions(TUTOR, [["add", "subtract"]])
    with pytest.raises(ValidationError, match="not shoeSize"):
        Tutor(name="t", skills=[], features=["shoeSize"], actions=ACTIONS)
    with pytest.raises(ValidationError, match="twice: add"):
        Tutor(name="t", skills=["add", "add"], actions=ACTIONS)
