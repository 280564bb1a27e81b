"""`/decide` and `/events`."""

from typing import Annotated, Any

from fastapi import Body

from preceptor_service.episodes.intake import Intake
from preceptor_service.episodes.messages import Decide, Decision, EventResults, Events
from preceptor_service.web.dependencies import Frontend, from_state
from preceptor_service.web.parsing import JsonRouter

router = JsonRouter(tags=["Tutoring"])
IntakeDep = Annotated[Intake, from_state("intake")]

WHO = {"tutor": "its2", "student": "s17"}
FEATURES = {"pctCorrect": 0.6, "nTotalHint": None}
STEP = {"type": "step", "request_id": "p3-s1", "problem": "ex132", "skills": ["bayes"], "action": "elicit"}
DECISIONS: dict[str, Any] = {
    "a problem": {
        **WHO,
        "request_id": "p3",
        "problem": "ex132",
        "allowed": ["PS", "FWE"],
        "features": FEATURES,
    },
    "a step": {**WHO, "request_id": "p3-s2", "level": "step", "features": FEATURES},
    "tracked features": {
        **WHO,
        "request_id": "p3-s2",
        "level": "step",
        "events": [{**STEP, "correct": True}],
    },
}
EVENTS: dict[str, Any] = {
    "one student's events": {
        **WHO,
        "events": [
            {"type": "test", "phase": "pre", "score": 9, "max_score": 20},
            {
                "type": "choice",
                "request_id": "p4",
                "action": "PS",
                "chosen_by": "student",
                "features": FEATURES,
            },
            {"type": "result", "request_id": "p4", "reward": 1.0, "correct": True, "seconds": 41.5},
            {"type": "end", "finished": True, "training_minutes": 118},
        ],
    }
}


def _examples(bodies: dict[str, Any]) -> Any:
    return Body(openapi_examples={name: {"value": body} for name, body in bodies.items()})


@router.post("/decide", response_model=Decision, response_model_exclude_unset=True)
async def decide(
    request: Annotated[Decide, _examples(DECISIONS)], caller: Frontend, intake: IntakeDep
) -> Any:
    """Draw the next action, and log it before replying. A repeated `request_id` gets the same action."""
    # Most requests take `FastPath.submit` through the same steps; the unusual and the wrong come here.
    return await intake.decide(caller, request)


@router.post("/events", response_model=EventResults)
async def events(request: Annotated[Events, _examples(EVENTS)], caller: Frontend, intake: IntakeDep) -> Any:
    """Log what happened. Each event is accepted or rejected by itself, and sending one twice is safe."""
    return await intake.events(caller, request)
