"""A real browser for the tests that look at what a reader sees, and a small site for it to look at."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.small_site import build_site

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")

expect.set_options(timeout=60_000)


# Not for the whole session: Playwright keeps an event loop running, which would upset other tests.
@pytest.fixture(scope="module")
def browser():
    """The Chromium on PATH, or the browser from `playwright install` that CORRTEACH_BROWSER names."""
    name = os.environ.get("CORRTEACH_BROWSER")
    path = None if name else next(filter(None, map(shutil.which, NAMES)), None)
    if not (name or path):
        pytest.skip(f"Chromium is not on PATH (looked for {', '.join(NAMES)})")
    with sync_playwright() as playwright:
        launched = playwright[name or "chromium"].launch(executable_path=path)
        yield launched
        launched.close()


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return build_site(tmp_path_factory.mktemp("site"))


@pytest.fixture
def page(browser):
    tab = browser.new_page(viewport={"width": 1280, "height": 1000})
    tab.set_default_timeout(60_000)
    yield tab
    tab.close()
