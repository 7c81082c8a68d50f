"""A server in this process, and Chromium to look at its pages."""

import contextlib
import functools
import shutil

import httpx
from playwright.sync_api import expect, sync_playwright

from kinlore.web.server import answering, listen, url_of

PATIENCE_MS = 600_000  # It only ends a test that would hang.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


get = functools.partial(httpx.get, timeout=None)


@contextlib.contextmanager
def browsing(url, allowed=None, **device):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET, timeout=PATIENCE_MS
        )
        page, trouble = browser.new_page(base_url=url, **device), []
        page.on("console", lambda said: said.type == "error" and trouble.append(said.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("request", lambda sent: sent.url.startswith(url) or trouble.append(sent.url))
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield page
        assert [each for each in trouble if not (allowed and allowed in str(each))] == []


@contextlib.contextmanager
def hosting(app):
    with listen("127.0.0.1", 0) as listening, answering(app, listening):
        yield url_of("127.0.0.1", listening) + "/"


def visit(page, path, charts=0):
    page.goto(path)
    expect(page.locator(".chart .main-svg:first-child")).to_have_count(charts)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
    return page.locator("main").inner_text()
