"""The tracked features, a table of measure by scope. A feature is named by its measure, then its scope."""

from typing import NamedTuple

ALL, SESSION, PROBLEM, LAST, RECENT = STUDENT_SCOPES = ("", "Session", "Problem", "LastProblem", "Recent")
SKILL, WEAKEST = SKILL_SCOPES = ("Skill", "WeakestSkill")
SPANS = (ALL, SESSION, PROBLEM, LAST)


class Accumulator(NamedTuple):
    """A counter's update at each step: counter * keeps + adds, where both name a fact about the step."""

    adds: str
    keeps: str = "one"


def _totals(*facts: str) -> dict[str, Accumulator]:
    return {fact: Accumulator(fact) for fact in facts}


# These are kept for each skill as well as for each of the student's scopes.
SKILL_COUNTERS = {
    "steps": Accumulator("one"),
    **_totals("elicit", "tell", "graded", "correct", "wrong", "unaided", "hints", "timed", "seconds"),
    "tell_run": Accumulator("tell", "tell"),
    "elicit_run": Accumulator("elicit", "elicit"),
    "since_wrong": Accumulator("not_wrong", "not_wrong"),
    "correct_run": Accumulator("correct", "not_wrong"),
    "graded_lately": Accumulator("graded", "fading"),
    "correct_lately": Accumulator("correct", "fading"),
    "last_met": Accumulator("step_number", "zero"),
}
COUNTERS = {
    **SKILL_COUNTERS,
    **_totals("timed_elicit", "elicit_seconds", "timed_tell", "tell_seconds", "quick_wrong"),
    **_totals("hints_known", "hinted", "timed_hinted", "hinted_seconds"),
    **_totals("opens_problem", "opens_session", "skills", "new_skills"),
    **_totals("graded_after_tell", "correct_after_tell", "graded_after_wrong", "correct_after_wrong"),
    **_totals("graded_first", "correct_first"),
    "tells_since_wrong": Accumulator("tell", "not_wrong"),
    "wrong_run": Accumulator("wrong", "not_correct"),
    "since_hint": Accumulator("not_hinted", "not_hinted"),
    "last_timed": Accumulator("timed", "zero"),
    "last_seconds": Accumulator("seconds", "zero"),
    "last_break": Accumulator("break_seconds", "same_session"),
}
# Known only when features are read.
UPCOMING = ("one", "upcoming_skills", "upcoming_new_skills")


class Statistic(NamedTuple):
    """The ratio of the counters `counter` and `per`. It gives a feature in each of its scopes."""

    name: str
    scopes: tuple[str, ...]
    counter: str
    per: str = "one"


GROUPS = {
    "autonomy": (
        Statistic("pctElicit", (*STUDENT_SCOPES, SKILL), "elicit", "steps"),
        Statistic("nTellSinceElicit", (ALL, SKILL), "tell_run"),
        Statistic("nElicitSinceTell", (ALL, SKILL), "elicit_run"),
    ),
    "temporal": (
        Statistic("time", (*SPANS, SKILL), "seconds"),
        Statistic("timeElicit", SPANS, "elicit_seconds"),
        Statistic("timeTell", (ALL, SESSION, LAST), "tell_seconds"),
        Statistic("avgTime", (*STUDENT_SCOPES, SKILL), "seconds", "timed"),
        Statistic("avgTimeElicit", STUDENT_SCOPES, "elicit_seconds", "timed_elicit"),
        Statistic("avgTimeTell", (ALL, SESSION, LAST, RECENT), "tell_seconds", "timed_tell"),
        Statistic("timeLastStep", (ALL,), "last_seconds", "last_timed"),
        Statistic("timeLastBreak", (ALL,), "last_break"),
    ),
    "problem solving": (
        Statistic("nSteps", (*SPANS, *SKILL_SCOPES), "steps"),
        Statistic("nElicit", (*SPANS, *SKILL_SCOPES), "elicit"),
        Statistic("nTell", (*SPANS, *SKILL_SCOPES), "tell"),
        Statistic("nProblems", (ALL, SESSION), "opens_problem"),
        Statistic("nBreaks", (ALL,), "opens_session"),
        Statistic("avgProblemLength", (ALL, SESSION), "steps", "opens_problem"),
        Statistic("avgSkillsPerStep", SPANS, "skills", "steps"),
        Statistic("nNewSkills", SPANS, "new_skills"),
        Statistic("nStepsSince", SKILL_SCOPES, "last_met"),
        Statistic("nUpcomingSkills", (ALL,), "upcoming_skills"),
        Statistic("nUpcomingNewSkills", (ALL,), "upcoming_new_skills"),
    ),
    "performance": (
        Statistic("pctCorrect", (*STUDENT_SCOPES, *SKILL_SCOPES), "correct", "graded"),
        Statistic("pctUnaided", (*STUDENT_SCOPES, *SKILL_SCOPES), "unaided", "graded"),
        Statistic("pctCorrectLately", (ALL, *SKILL_SCOPES), "correct_lately", "graded_lately"),
        Statistic("pctCorrectAfterTell", (ALL, SESSION, RECENT), "correct_after_tell", "graded_after_tell"),
        Statistic(
            "pctCorrectAfterWrong", (ALL, SESSION, RECENT), "correct_after_wrong", "graded_after_wrong"
        ),
        Statistic("pctCorrectFirstTry", (ALL, SESSION), "correct_first", "graded_first"),
        Statistic("pctQuickWrong", STUDENT_SCOPES, "quick_wrong", "graded"),
        Statistic("nCorrect", (*SPANS, *SKILL_SCOPES), "correct"),
        Statistic("nWrong", (*SPANS, *SKILL_SCOPES), "wrong"),
        Statistic("nStepsSinceWrong", (ALL, SESSION, PROBLEM, *SKILL_SCOPES), "since_wrong"),
        Statistic("nCorrectSinceWrong", (ALL, SESSION, PROBLEM, *SKILL_SCOPES), "correct_run"),
        Statistic("nTellSinceWrong", (ALL, SESSION, PROBLEM), "tells_since_wrong"),
        Statistic("nWrongSinceCorrect", (ALL, PROBLEM), "wrong_run"),
    ),
    "hints": (
        Statistic("nHints", (*SPANS, SKILL), "hints"),
        Statistic("pctHinted", (ALL, LAST, RECENT), "hinted", "hints_known"),
        Statistic("avgHintsWhenHinted", (ALL,), "hints", "hinted"),
        Statistic("avgTimeHinted", (ALL,), "hinted_seconds", "timed_hinted"),
        Statistic("nStepsSinceHint", (ALL,), "since_hint"),
    ),
}
FEATURES = {
    measure.name + scope: (measure, scope)
    for measures in GROUPS.values()
    for measure in measures
    for scope in measure.scopes
}
