import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from review.runs import connect, write_run

_NO_TRAFFIC = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run").mkdir()
    return write_run(tmp_path / "run")


@pytest.fixture
def client(folder):
    return connect(folder)


# Not for the session: Playwright keeps an event loop running, which other tests would meet.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        advice = "the browser tests need Chromium on PATH; on Debian, `apt install chromium`"
        (pytest.fail if os.environ.get("HISTONOTE_REQUIRE_BROWSER") == "1" else pytest.skip)(advice)
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_NO_TRAFFIC)


@pytest.fixture
def page(browser):
    """A tab. A script's error, a breach of the policy or a load from outside fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.accept()))
        context.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        local = ("http://127.0.0.1:", "data:")
        context.on("request", lambda each: each.url.startswith(local) or faults.append(each.url))
        yield context.new_page()
    assert faults == []
