import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from preceptor.core.rewards import credit_rewards

ROW = st.tuples(st.sampled_from([np.nan, -1.0, 0.0, 2.5]), st.integers(0, 3), st.booleans())


@given(st.lists(ROW, min_size=1, max_size=12))
def test_a_reward_goes_to_the_last_kept_row_of_its_episode_or_else_the_first(rows):
    credited = {number: [] for number, (_, _, kept) in enumerate(rows) if kept}
    for number, (reward, episode, _) in enumerate(rows):
        owners = [owner for owner in credited if rows[owner][1] == episode]
        if owners and not np.isnan(reward):
            credited[max((owner for owner in owners if owner <= number), default=owners[0])].append(reward)
    expected = [sum(rewards) if rewards else np.nan for rewards in credited.values()]
    np.testing.assert_array_equal(credit_rewards(*map(np.array, zip(*rows, strict=True))), expected)
