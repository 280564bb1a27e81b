import re
from html import unescape

import pytest
from sqlalchemy import insert

from preceptor.core.bundle import MANIFEST_FILE, Bundle
from preceptor.core.drift import Profile
from preceptor.core.tutor import Tutor
from preceptor_service.enrolment.design import Design
from preceptor_service.episodes import log
from preceptor_service.status import activity
from preceptor_service.storage.schema import events, retrainings
from preceptor_service.studies.opening import open_study
from preceptor_service.tutors.store import add_tutor
from tests.support.browsers import MARKUP, PHONE, chromium, fits_the_width
from tests.support.policies import remembering

FEATURES = {"skill": 5.0, "seconds": 1.0}


def measured(name, results):
    """A bundle that has results, and was trained where skill was below 3 and seconds was always 1."""
    bundle = remembering(name)
    manifest = bundle.manifest.model_copy(update={"results": results}, deep=True)
    manifest.tutors[0].profile = Profile(
        edges=[(0, 1, 2), (1, 1, 1)], shares=[(0.25, 0.25, 0.25, 0.25, 0), (1, 0, 0, 0, 0)]
    )
    return Bundle(bundle.files | {MANIFEST_FILE: manifest.model_dump_json().encode()})


def write_log(deployment, tutor, moments, actions, kind="decision", chosen_by="policy", allowed="FWE|PS|WE"):
    rows = [
        log.Row(
            tutor, f"{tutor}-{at}-{kind}", "", 0, None, 0, 0, kind, at, at, None, "problem", None, *[None] * 7
        )
        for at in moments
    ]
    facts = {"chosen_by": chosen_by, "allowed": allowed, "detail": "{}"}
    rows = [log.as_columns(row._replace(action=a, **facts)) for row, a in zip(rows, actions, strict=True)]
    deployment.call(lambda connection: connection.execute(events.insert(), rows))


def words(service, key):
    reply = service.http.get("/status", auth=("anyone", key))
    assert reply.status_code == 200, reply.text
    return " ".join(unescape(re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", reply.text)).split())


@pytest.fixture(scope="module")
def busy(deployment, service):
    """A tutor with something in every part of the page."""
    rival = deployment.add(remembering("busy", seed=1))
    live = deployment.add(measured("busy", {"busy": {"held_out_log_loss": 0.51234, MARKUP: [1, 2]}}))
    evidence = {"verdict": "better", "gain": 0.05, "gain_low": 0.01, "gain_high": 0.09}
    attempt = {"tutor": "busy", "attempt": 1, "at": 0, "candidate": live, "rival": rival, "promoted": True}
    deployment.call(
        lambda connection: connection.execute(insert(retrainings), attempt | {"evidence": evidence})
    )
    design = Design(name="trial", tutor="busy", conditions={MARKUP: live, "usual": rival}, consent="assumed")
    deployment.call(open_study, "test", design)
    deployment.call(
        add_tutor, "test", Tutor(name="marked-up", features=[], actions={MARKUP: [], "x" * 128: []})
    )
    service.http.get("/status")  # the service sees the study now, and not at its next poll
    for student in range(40):
        situation = {"tutor": "busy", "student": student, "features": FEATURES}
        for number in range(6):
            service.post("/decide", situation | {"request_id": number})
        events = [
            situation | {"type": "choice", "request_id": "fell", "action": "PS"},
            *(
                situation
                | {"type": "choice", "request_id": f"own{n}", "action": "WE", "chosen_by": "student"}
                for n in range(4)
            ),
        ]
        if student < 4:
            service.post("/events", {"events": events})
    return live, rival


def test_it_is_behind_a_key_that_may_watch(deployment, service):
    refused = service.http.get("/status", auth=("anyone", "wrong"))
    assert refused.status_code == 401 and refused.headers["WWW-Authenticate"].startswith("Basic")
    assert service.http.get("/status", auth=("anyone", deployment.key("tutor"))).status_code == 403


def test_it_shows_what_happened_to_a_key_s_own_tutor(deployment, service, busy):
    page, (live, rival) = words(service, deployment.key("monitor", "busy")), busy
    for expected in (
        f"Live policy {live} Recent decisions 240 Fallbacks 1.5%",  # 4 of 260
        f"better {live} against {rival} : gain 0.05 (0.01 to 0.09). Promoted",
        "held out log loss 0.512",
        "skill 0.75 seconds 0.00",
        f"usual {rival} 20 20 20 0",
    ):
        assert expected in page
    assert "marked-up" not in page
    assert "There is no live policy" in words(service, deployment.key("researcher"))


def test_a_shared_bundle_shows_each_tutor_its_own_results(deployment, service):
    ours, theirs = (
        measured("ours", {"rounds": 3, "ours": {"students": 11}, "theirs": {"students": 22}}),
        remembering("theirs"),
    )
    manifest = ours.manifest.model_copy(update={"tutors": ours.manifest.tutors + theirs.manifest.tutors})
    deployment.add(Bundle(ours.files | theirs.files | {MANIFEST_FILE: manifest.model_dump_json().encode()}))
    page = words(service, deployment.key("monitor", "ours"))
    assert "rounds 3 students 11 Feature drift" in page and "theirs" not in page


def test_quiet_days_are_skipped_and_forced_actions_left_out(deployment, service):
    deployment.add(remembering("weekly"))
    days = [week * 7 * activity.DAY for week in range(20)]
    write_log(
        deployment, "weekly", [day + n for day in days for n in range(4)], ["PS", "PS", "PS", "WE"] * 20
    )
    write_log(deployment, "weekly", [days[-1] + 9], ["FWE"], allowed="FWE")
    write_log(deployment, "weekly", [days[-1] + 9], ["PS"], "correction", "tutor")
    page = words(service, deployment.key("monitor", "weekly"))
    assert "1970-05-14 5 1 PS 75% WE 25% none 1970-05-07 4 0 PS 75% WE 25%" in page
    assert page.count("PS 75%") == activity.PERIODS


def test_a_sample_covers_the_whole_period(deployment, monkeypatch):
    monkeypatch.setattr(activity, "SAMPLE", 100)
    deployment.add(remembering("large"))
    write_log(deployment, "large", range(1000, 3_001_000, 1000), ["WE"] * 900 + ["PS"] * 2100)
    _, (period,) = deployment.call(activity.recent_activity, "large")
    assert period.decisions == 3000 and period.sampled and 50 < period.mix.total() <= 100
    assert period.mix["problem", "WE"] / period.mix.total() == pytest.approx(0.3, abs=0.03)


def test_a_browser_shows_markup_as_text_and_asks_for_nothing_else(deployment, service, busy):
    credentials = {"username": "anyone", "password": deployment.key("monitor")}
    with chromium() as browser:
        page, asked, complaints = browser.new_page(http_credentials=credentials, viewport=PHONE), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        reply = page.goto(f"{service.url}/status")
        assert reply.headers["content-security-policy"].startswith("default-src 'none'")
        assert (asked, complaints) == ([f"{service.url}/status"], [])
        assert page.inner_text("main").count(MARKUP) == 3 and not page.locator("img, script").count()
        assert page.evaluate("getComputedStyle(document.querySelector('nav')).display") == "flex"
        assert fits_the_width(page)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        page.wait_for_url(lambda url: "#" in url)
        assert page.url.endswith("#busy")
