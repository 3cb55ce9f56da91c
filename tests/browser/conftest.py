"""The Chromium on PATH. Playwright only drives it, and downloads none."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cli.conftest import day, installation  # noqa: F401
from tests.console.site import console_process

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TIMEOUT_MS = 60_000

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")  # While it lasts, Playwright keeps async tests from running.
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "install Chromium, and put `chromium` on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


@contextmanager
def watched_page(browser):
    """The test fails if the page throws, breaks its security policy, or asks another host for anything."""
    complaints = []
    with browser.new_context(viewport={"width": 1400, "height": 900}, timezone_id="UTC") as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", complaints.append)
        page.on("console", lambda it: "Content Security Policy" in it.text and complaints.append(it.text))
        page.on(
            "request",
            lambda it: it.url.startswith(("http://127.0.0.1:", "data:")) or complaints.append(it.url),
        )
        yield page
    assert complaints == []


@pytest.fixture
def url(installation):  # noqa: F811
    with console_process(installation.url) as url:
        yield url
