"""`/status`: one read-only page, rendered here, with no script and nothing from elsewhere."""

import asyncio
from base64 import b64encode
from hashlib import sha256
from pathlib import Path
from typing import Any

from fastapi import APIRouter
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from sqlalchemy import Connection

from preceptor_service import clock
from preceptor_service.config.dependencies import ConfigDep
from preceptor_service.enrolment.store import read_studies
from preceptor_service.monitoring import drift
from preceptor_service.policies.store import list_policies
from preceptor_service.status import activity, policy_results
from preceptor_service.studies.progress import progress
from preceptor_service.web.dependencies import DatabaseDep, Monitor

router = APIRouter(tags=["Monitoring"])

FOLDER = Path(__file__).parent
STYLE = (FOLDER / "page.css").read_text(encoding="utf-8")
HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'sha256-{b64encode(sha256(STYLE.encode()).digest()).decode()}'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
PERIODS = {
    activity.MINUTE: ("Minute", "%b %d, %H:%M"),
    activity.HOUR: ("Hour", "%b %d, %H:00"),
    activity.DAY: ("Day", "%Y-%m-%d"),
}
LATEST_STUDIES = 3
# However many people watch, the page holds one of the connections that `/decide` needs.
READING = asyncio.Lock()

templates = Environment(
    loader=FileSystemLoader(FOLDER), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
templates.filters["figure"] = policy_results.figure
templates.filters["moment"] = lambda at, form="%Y-%m-%d %H:%M": clock.to_datetime(at).strftime(form)
PAGE = templates.get_template("page.html")


@router.get("/status", response_class=HTMLResponse)
async def status(caller: Monitor, config: ConfigDep, database: DatabaseDep) -> HTMLResponse:
    """A page for people. A browser asks for a name and a password: give any name, and the key."""
    await config.catch_up()
    tutors = []
    async with READING:
        for name, tutor in sorted(config.tutors.items()):
            if caller.tutor in (None, name):
                facts = await database.transact(_read, name)
                distances = await drift.feature_drift(config, database, name)
                tutors.append({"definition": tutor.definition, "drift": distances, **facts})
    page = PAGE.render(tutors=tutors, now=clock.now(), style=STYLE, drift=drift)
    return HTMLResponse(page, headers=HEADERS)


def _read(connection: Connection, tutor: str) -> dict[str, Any]:
    policies = list_policies(connection, tutor)
    live = next((listing for listing in policies if listing.status == "live"), None)
    length, periods = activity.recent_activity(connection, tutor)
    studies = read_studies(connection, tutor)[::-1][:LATEST_STUDIES]
    return {
        "live": live,
        "earlier": [listing for listing in reversed(policies) if listing is not live],
        "results": policy_results.training_results(connection, tutor, live.version) if live else [],
        "retrainings": policy_results.latest_retrainings(connection, tutor),
        "unit": PERIODS[length],
        "periods": periods,
        "studies": [progress(connection, study.name) for study in studies],
    }
