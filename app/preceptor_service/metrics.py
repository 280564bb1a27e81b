"""Prometheus metrics. Labels hold tutors, policies, actions and routes: never keys or students."""

from collections.abc import Iterable, Mapping

from prometheus_client import Counter, Histogram

from preceptor.core.errors import PreceptorError

BUCKETS = (0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

SECONDS = Histogram("preceptor_request_seconds", "Time to answer a request", ["route"], buckets=BUCKETS)
DECIDE_SECONDS = SECONDS.labels("/decide")
ERRORS = Counter("preceptor_errors", "Requests that were refused or failed", ["code"])
REJECTED = Counter("preceptor_rejected_events", "Events that were rejected inside a 200", ["code"])
DECISIONS = Counter("preceptor_decisions", "Decisions committed", ["tutor", "policy", "action"])
EVENTS = Counter("preceptor_events", "Events committed", ["tutor", "kind"])
FALLBACKS = Counter("preceptor_fallbacks", "Actions that a frontend reported as its own choice", ["tutor"])
REBUILDS = Counter("preceptor_cache_rebuilds", "Episode states rebuilt from the log")

# The codes that the HTTP layer counts without raising an error of ours.
OTHER_CODES = ("bad_request", "method_not_allowed", "unlisted_origin")


def start_at_zero(routes: Iterable[str], live: Mapping[str, tuple[str, Iterable[str]]]) -> None:
    """Create the series that alerts read, since `increase` and `rate` miss a series' first value.

    `live` has each tutor's live version, if any, and its actions.
    """
    for code in _codes(PreceptorError):
        ERRORS.labels(code)
        REJECTED.labels(code)
    for code in OTHER_CODES:
        ERRORS.labels(code)
    for route in (*routes, "other"):
        SECONDS.labels(route)
    for tutor, (version, actions) in live.items():
        FALLBACKS.labels(tutor)
        for action in actions if version else ():
            DECISIONS.labels(tutor, version, action)


def _codes(error: type[PreceptorError]) -> set[str]:
    return {error.code}.union(*map(_codes, error.__subclasses__()))
