"""Finds the problems on which the tutor had no choice."""

import pandas as pd

FEWEST_STUDENTS = 10
FALSE_ALARM = 0.05


def forced_actions(rows: pd.DataFrame) -> pd.Series:
    """For each row, the one action that its problem allowed; missing where it left a choice.

    All n students met one action, and luck does not explain it: if that action has a share s on the
    problems that did vary, s^n times the number of problems is under FALSE_ALARM (Bonferroni).
    """
    forced = pd.Series(index=rows.index, dtype="str")
    if "problem" not in rows:
        return forced
    rows = rows.reindex(columns=["student", "problem", "action", "level", "chosen_by", "probability"])
    rows = rows[(rows["level"] != "step") & rows["problem"].notna()]
    chosen = rows[rows["chosen_by"] != "student"]
    problems = chosen.groupby("problem").agg(
        students=("student", "nunique"),
        actions=("action", "nunique"),
        action=("action", "first"),
        probability=("probability", "min"),
    )
    varied = chosen["problem"].map(problems["actions"]) > 1
    shares = chosen["action"][varied if varied.any() else slice(None)].value_counts(normalize=True)
    luck = problems["action"].map(shares).astype(float).fillna(0) ** problems["students"]
    sure = (problems["actions"] == 1) & (problems["students"] >= FEWEST_STUDENTS)
    sure &= (luck * len(problems) < FALSE_ALARM) & ~(problems["probability"] < 1)
    return chosen["action"][chosen["problem"].isin(problems.index[sure])].reindex(forced.index)
