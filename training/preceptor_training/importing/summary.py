"""What an import made of a file, for its user to check."""

from preceptor.core.columns import LEVELS, PROBLEM
from preceptor.core.errors import some
from preceptor_training.importing.decisions import Imported
from preceptor_training.importing.features import describe_left_out

MOST_NAMES = 12


def summarize(imported: Imported) -> list[str]:
    tutor, dataset = imported.tutor, imported.checked
    table, episodes = dataset.table, dataset.episodes
    students = episodes["student"].nunique()
    passes = f" in {len(episodes):,} episodes" if len(episodes) > students else ""
    lines = [
        f"Tutor: {tutor.name}, with the actions {tutor.describe_actions()}",
        f"Students: {students:,}{passes}",
        f"Decisions: {len(table):,}, of which {dataset.free.sum():,} left a choice",
    ]
    for level in LEVELS:
        if len(shares := table["action"][table["level"] == level].value_counts(normalize=True).sort_index()):
            listed = ", ".join(f"{action} {share:.1%}" for action, share in shares.items())
            lines.append(f"Action shares at {level} level: {listed}")
    lines += [_forced(imported), _reward(imported)]
    used = (role if role == column else f"{role} = {column}" for role, column in imported.sources.items())
    lines.append(f"Columns used: {', '.join(used)}")
    # Tracked features are no columns of the file, so a few of them will do.
    features = some(list(tutor.features), len(tutor.features) if tutor.skills is None else MOST_NAMES)
    lines.append(f"Features ({len(tutor.features)}): {features or 'none'}")
    lines += describe_left_out(imported.left_out) or ["Left out: nothing"]
    return lines + imported.notes


def _forced(imported: Imported) -> str:
    dataset = imported.checked
    rows = dataset.table[~dataset.free & (dataset.decisions.level == PROBLEM)].dropna(subset="problem")
    if rows.empty:
        return "Forced problems: none" + ("" if "problem" in imported.sources else " (no --problem column)")
    problems = rows.groupby("action")["problem"].unique()
    listed = "; ".join(
        f"always {action}: {some(sorted(ids), MOST_NAMES)}" for action, ids in problems.items()
    )
    return f"Forced problems: {rows['problem'].nunique():,}, with {len(rows):,} decisions ({listed})"


def _reward(imported: Imported) -> str:
    reward = imported.checked.episodes["reward"]
    if not reward.count():
        return "Reward: none; give --reward, or --pretest and --posttest, to learn from outcomes"
    unused = imported.tutor.reward != "logged" and "reward" in imported.sources
    hint = "; --reward-kind logged uses the reward column instead" if unused else ""
    known = f"known for {reward.count():,} of {len(reward):,} episodes"
    return f"Reward: {imported.tutor.reward}, mean {reward.mean():.3g}, {known}{hint}"
