"""The status page in headless Chromium."""

import re
import shutil
import threading
from dataclasses import replace

import pytest

from tests.web.site import Site

HOST = "node7.test"  # loopback under a name, which a browser treats as another machine


class PollingSite(Site):
    """Publishes its last state again and again, as an agent does, while `polling`."""

    url = f"http://{HOST}"  # without which that name is another site's, and gets the reduced view

    def __init__(self, state, web_config_file):
        self._lock, self._closed, self.polling = threading.RLock(), threading.Event(), True
        super().__init__(state, web_config_file)
        threading.Thread(target=self._poll, daemon=True).start()

    def publish(self, state):
        with self._lock:
            self._state = state
            super().publish(replace(state, config=replace(state.config, external_url=self.url)))

    def close(self):
        self._closed.set()
        super().close()

    def _poll(self):
        while not self._closed.wait(0.5):
            with self._lock:
                if self.polling:
                    self.publish(self._state)


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "chromium is not on PATH"
    flags = [f"--host-resolver-rules=MAP {HOST} 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def open_page(browser):
    """Opens the page at a port. It must log no error and ask nothing of another host."""
    pages, requests, errors = [], [], []

    def start(port, link="", credentials="", **options):
        pages.append(
            page := browser.new_page(**{"timezone_id": "UTC", "locale": "en-GB"} | options)
        )
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(f"http://{credentials}{HOST}:{port}/{link}")
        page.wait_for_selector("#gpus, #costs, #run")
        return page

    yield start
    for page in pages:
        page.close()
    assert all(re.match(rf"(blob:)?http://(\w+:\w+@)?{HOST}:", url) for url in requests)
    refused = re.compile(
        "ERR_(CONNECTION|EMPTY|SOCKET_NOT)|status of (422|503)|insecure connection"
    )
    assert [error for error in errors if not refused.search(error)] == []


@pytest.fixture
def visit(open_page):
    """Opens the page on a server that has been given these states."""
    sites = []

    def start(first, *states, web_config_file=None, **options):
        sites.append(site := PollingSite(first, web_config_file))
        for state in states:
            site.publish(state)
        return site, open_page(site.port, **options)

    yield start
    for site in sites:
        site.close()
