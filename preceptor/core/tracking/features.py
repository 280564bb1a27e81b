"""The tracked features, a table of measure by scope. A feature is named by its measure, then its scope."""

from typing import NamedTuple

ALL, SESSION, PROBLEM, LAST, RECENT = STUDENT_SCOPES = ("", "Session", "Problem", "LastProblem", "Recent")
SKILL, WEAKEST = SKILL_SCOPES = ("Skill", "WeakestSkill")
SPANS = (ALL, SESSION, PROBLEM, LAST)


class Counter(NamedTuple):
    """At each step, counter = counter * keeps + adds, where both name a fact about the step."""

    adds: str
    keeps: str = "one"


def _totals(*facts: str) -> dict[str, Counter]:
    return {fact: Counter(fact) for fact in facts}


# These are kept for each skill as well as for each of the student's scopes.
SKILL_COUNTERS = {
    "steps": Counter("one"),
    **_totals("elicit", "tell", "graded", "correct", "wrong", "unaided", "hints", "timed", "seconds"),
    "tell_run": Counter("tell", "tell"),
    "elicit_run": Counter("elicit", "elicit"),
    "since_wrong": Counter("not_wrong", "not_wrong"),
    "correct_run": Counter("correct", "not_wrong"),
    "graded_lately": Counter("graded", "fading"),
    "correct_lately": Counter("correct", "fading"),
    "last_met": Counter("step_number", "zero"),
}
COUNTERS = {
    **SKILL_COUNTERS,
    **_totals("timed_elicit", "elicit_seconds", "timed_tell", "tell_seconds", "quick_wrong"),
    **_totals("hints_known", "hinted", "timed_hinted", "hinted_seconds"),
    **_totals("opens_problem", "opens_session", "skills", "new_skills"),
    **_totals("graded_after_tell", "correct_after_tell", "graded_after_wrong", "correct_after_wrong"),
    **_totals("graded_first", "correct_first"),
    "tells_since_wrong": Counter("tell", "not_wrong"),
    "wrong_run": Counter("wrong", "not_correct"),
    "since_hint": Counter("not_hinted", "not_hinted"),
    "last_timed": Counter("timed", "zero"),
    "last_seconds": Counter("seconds", "zero"),
    "last_break": Counter("break_seconds", "same_session"),
}
# Known only when features are read.
UPCOMING = ("one", "upcoming_skills", "upcoming_new_skills")


class Measure(NamedTuple):
    name: str
    scopes: tuple[str, ...]
    counter: str
    per: str = "one"


GROUPS = {
    "autonomy": (
        Measure("pctElicit", (*STUDENT_SCOPES, SKILL), "elicit", "steps"),
        Measure("nTellSinceElicit", (ALL, SKILL), "tell_run"),
        Measure("nElicitSinceTell", (ALL, SKILL), "elicit_run"),
    ),
    "temporal": (
        Measure("time", (*SPANS, SKILL), "seconds"),
        Measure("timeElicit", SPANS, "elicit_seconds"),
        Measure("timeTell", (ALL, SESSION, LAST), "tell_seconds"),
        Measure("avgTime", (*STUDENT_SCOPES, SKILL), "seconds", "timed"),
        Measure("avgTimeElicit", STUDENT_SCOPES, "elicit_seconds", "timed_elicit"),
        Measure("avgTimeTell", (ALL, SESSION, LAST, RECENT), "tell_seconds", "timed_tell"),
        Measure("timeLastStep", (ALL,), "last_seconds", "last_timed"),
        Measure("timeLastBreak", (ALL,), "last_break"),
    ),
    "problem solving": (
        Measure("nSteps", (*SPANS, *SKILL_SCOPES), "steps"),
        Measure("nElicit", (*SPANS, *SKILL_SCOPES), "elicit"),
        Measure("nTell", (*SPANS, *SKILL_SCOPES), "tell"),
        Measure("nProblems", (ALL, SESSION), "opens_problem"),
        Measure("nBreaks", (ALL,), "opens_session"),
        Measure("avgProblemLength", (ALL, SESSION), "steps", "opens_problem"),
        Measure("avgSkillsPerStep", SPANS, "skills", "steps"),
        Measure("nNewSkills", SPANS, "new_skills"),
        Measure("nStepsSince", SKILL_SCOPES, "last_met"),
        Measure("nUpcomingSkills", (ALL,), "upcoming_skills"),
        Measure("nUpcomingNewSkills", (ALL,), "upcoming_new_skills"),
    ),
    "performance": (
        Measure("pctCorrect", (*STUDENT_SCOPES, *SKILL_SCOPES), "correct", "graded"),
        Measure("pctUnaided", (*STUDENT_SCOPES, *SKILL_SCOPES), "unaided", "graded"),
        Measure("pctCorrectLately", (ALL, *SKILL_SCOPES), "correct_lately", "graded_lately"),
        Measure("pctCorrectAfterTell", (ALL, SESSION, RECENT), "correct_after_tell", "graded_after_tell"),
        Measure("pctCorrectAfterWrong", (ALL, SESSION, RECENT), "correct_after_wrong", "graded_after_wrong"),
        Measure("pctCorrectFirstTry", (ALL, SESSION), "correct_first", "graded_first"),
        Measure("pctQuickWrong", STUDENT_SCOPES, "quick_wrong", "graded"),
        Measure("nCorrect", (*SPANS, *SKILL_SCOPES), "correct"),
        Measure("nWrong", (*SPANS, *SKILL_SCOPES), "wrong"),
        Measure("nStepsSinceWrong", (ALL, SESSION, PROBLEM, *SKILL_SCOPES), "since_wrong"),
        Measure("nCorrectSinceWrong", (ALL, SESSION, PROBLEM, *SKILL_SCOPES), "correct_run"),
        Measure("nTellSinceWrong", (ALL, SESSION, PROBLEM), "tells_since_wrong"),
        Measure("nWrongSinceCorrect", (ALL, PROBLEM), "wrong_run"),
    ),
    "hints": (
        Measure("nHints", (*SPANS, SKILL), "hints"),
        Measure("pctHinted", (ALL, LAST, RECENT), "hinted", "hints_known"),
        Measure("avgHintsWhenHinted", (ALL,), "hints", "hinted"),
        Measure("avgTimeHinted", (ALL,), "hinted_seconds", "timed_hinted"),
        Measure("nStepsSinceHint", (ALL,), "since_hint"),
    ),
}
FEATURES = {
    measure.name + scope: (measure, scope)
    for measures in GROUPS.values()
    for measure in measures
    for scope in measure.scopes
}
