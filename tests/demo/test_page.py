"""The demo tutor in Chromium, on the real service."""

import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect

from preceptor.client import Client
from preceptor.demo.backend import create_backend
from preceptor.demo.classes import PROBABILITY
from preceptor_service.access.pseudonyms import Pseudonyms
from tests.support.browsers import MARKUP, PHONE, chromium, fits_the_width
from tests.support.deployments import Deployment
from tests.support.policies import Remembering, bundle_of
from tests.support.servers import wait_until

ANSWERS = {
    "one die": "5/6", "neither die": "0.69", "at least one six": "11/36",
    "chess or sing": "70%", "do neither": "0,3", "chess too": "6/15",
    "both are red": "3/10", "both are blue": ".1", "match": "2/5",
    "rain and": "1/8", "any weather": "1/4", "raining": "1/2",
}  # fmt: skip
expect.set_options(timeout=30_000)


class Site:
    def __init__(self, deployment, url):
        self.deployment, self.url = deployment, url
        self.service = deployment.serve(cors_origins=url)

    def restart(self):
        self.service = self.deployment.serve(port=self.service.port, cors_origins=self.url)

    def log(self, student):
        table = self.deployment.table("probability")
        return table[table["student"] == self.deployment.call(Pseudonyms.read).student(student)]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with (
        Deployment(tmp_path_factory.mktemp("demo")) as deployment,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        deployment.add(bundle_of(Remembering(PROBABILITY.tutor), PROBABILITY.tutor))
        site = Site(deployment, f"http://127.0.0.1:{listener.getsockname()[1]}")
        with Client(
            site.service.url, deployment.key("tutor"), "probability", timeout=30, trust_env=False
        ) as client:
            backend = create_backend(client, site.service.url)
            server = uvicorn.Server(uvicorn.Config(backend, log_config=None, ws="none"))
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            yield site
            server.should_exit = True
            thread.join()


@pytest.fixture
def computer(browser, site):
    """Opens tabs in one browser profile."""
    errors = []

    def open_tab(student):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{site.url}/style.css")
        page.evaluate("name => sessionStorage.student = name", student)
        page.goto(site.url)
        return page

    with browser.new_context(viewport=PHONE) as context:
        # A busy test machine is no outage.
        context.add_init_script(
            "{ const wait = AbortSignal.timeout; AbortSignal.timeout = () => wait.call(AbortSignal, 30000); }"
        )
        yield open_tab
    assert not errors


def take_steps(page, count=3):
    """By keyboard alone: focus must already be where the student has to act."""
    for _ in range(count):
        question = page.inner_text("#now .question")
        finished = page.locator("#steps li").count()
        if page.locator("#answer").count():
            page.keyboard.type(next(answer for words, answer in ANSWERS.items() if words in question))
        page.keyboard.press("Enter")
        expect(page.locator("#steps li")).to_have_count(finished + 1)


def go_on(page, tabs=0):
    expect(page.get_by_role("button", name="Next problem")).to_be_focused()
    for key in ["Tab"] * tabs + ["Enter"]:
        page.keyboard.press(key)


def shown(page):
    return page.locator("#decisions .action").all_inner_texts()[::-1]


def test_a_whole_lesson_by_keyboard_is_logged_as_shown(site, computer):
    page = computer(MARKUP)
    take_steps(page)
    first = page.locator("#decisions li").last.locator(".drawn .percent").inner_text()
    for tabs, mode in enumerate(["(WE)", "(FWE)", "(PS)"], start=1):
        go_on(page, tabs)
        expect(page.locator("#mode")).to_contain_text(mode)
        take_steps(page)
        assert fits_the_width(page)
    expect(page.locator("#now")).to_contain_text("Well done")
    assert (
        page.inner_text("#who") == MARKUP
        and not page.locator("img").count()
        and not page.inner_text("#error")
    )

    wait_until(lambda: site.log(MARKUP)["finished"].all())
    log = site.log(MARKUP)
    assert log["action"].tolist() == shown(page)
    assert log.query("level == 'problem'")["chosen_by"].tolist() == ["policy", *["student"] * 3]
    assert first == f"{log['probability'].iloc[0]:.0%}"


def test_a_lesson_goes_on_while_the_service_is_down(site, computer):
    page = computer("Ada")
    take_steps(page)
    site.service.stop()
    go_on(page)
    expect(page.locator("#decisions li").first).to_contain_text("Local default")
    for keys in ("1/9", "Enter", "Tab", "Tab", "Enter"):  # a wrong answer, and a hint
        page.keyboard.type(keys) if "/" in keys else page.keyboard.press(keys)
    expect(page.locator(".feedback")).to_contain_text("overlap")
    take_steps(page, 2)
    before = shown(page)

    page.reload()
    expect(page.locator("#now")).to_contain_text("chess too")
    take_steps(page, 1)
    go_on(page, tabs=2)
    take_steps(page)
    assert shown(page) == [*before, "FWE", "elicit", "elicit", "elicit"]
    page.close()

    # Someone else takes the computer once the service is back, and then Ada returns.
    site.restart()
    expect(computer("Grace").locator("#decisions li").first).to_contain_text("Drawn by")
    assert len(site.log("Ada")) == len(before) - 1
    page = computer("Ada")
    go_on(page)
    expect(page.locator("#now")).to_contain_text("rain and")
    log = site.log("Ada")
    assert log["action"].tolist() == shown(page)
    assert log["chosen_by"].tolist()[len(before) - 1 :][:5] == ["tutor", "student", "tutor", "tutor", "tutor"]
    assert (log["nHints"].iloc[-1], log["nSteps"].iloc[-1]) == (1, 9)
