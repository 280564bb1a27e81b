import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from preceptor.core.columns import PROBLEM, STEP
from preceptor.core.masks import encode_mask, resolve_allowed
from preceptor.core.tutor import Tutor

TUTOR = Tutor(name="t", features=[], actions={"PS": ["elicit"], "WE": ["tell"], "FWE": ["elicit", "tell"]})
LISTS = [None, "", "PS|WE", "tell", "WE|elicit|tell"]


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(TUTOR.action_names), st.sampled_from(LISTS))))
def test_interleaved_episodes_resolve_as_each_would_row_by_row(rows):
    expected, problem_actions = [], {}
    for episode, action, listed in rows:
        at_level = TUTOR.actions if action in TUTOR.actions else TUTOR.step_actions
        if action in TUTOR.actions:
            problem_actions[episode] = action
        elif not listed and episode in problem_actions:
            at_level = TUTOR.actions[problem_actions[episode]]
        expected.append(
            "|".join(sorted(name for name in at_level if not listed or name in listed.split("|")))
        )
    masks = resolve_allowed(
        TUTOR,
        np.array([episode for episode, _, _ in rows], dtype=int),
        np.array([PROBLEM if action in TUTOR.actions else STEP for _, action, _ in rows], dtype=int),
        np.array([TUTOR.action_names.index(action) for _, action, _ in rows], dtype=int),
        [listed for _, _, listed in rows],
    )
    assert [encode_mask(TUTOR, mask) for mask in masks] == expected
