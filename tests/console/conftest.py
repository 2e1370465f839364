"""One browser for all these tests. Each gets a tab, which must raise no error and call on no other origin."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.browser import chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    """Playwright holds its thread's event loop, so it must not outlast the tests that use it."""
    with chromium() as launched:
        yield launched


class Tab:
    def __init__(self, page, daemon):
        self.page, self.origin = page, daemon.url
        self.errors, self.urls = [], []
        self.tolerated = None  # A pattern for the failed requests that the test causes.
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda message: self.errors.append(message.text))
        page.on("dialog", lambda dialog: self.errors.append(dialog.message))
        page.on("request", lambda request: self.urls.append(request.url))

    def open(self, address=""):
        self.page.goto(f"{self.origin}/#/{address}")
        return self.page

    def press(self, name, within="body"):
        self.page.locator(within).get_by_role("button", name=name, exact=True).click()

    def sign_in(self, token):
        self.page.get_by_label("Token").fill(token)
        self.page.get_by_label("Token").press("Enter")

    def shows(self, words, within="main"):
        expect(self.page.locator(within)).to_contain_text(words)

    def rows(self, table):
        return self.page.get_by_role("table", name=table, exact=True).locator("tbody tr:not(.detail)")

    def has_column(self, table, number, texts):
        expect(self.rows(table).locator(f"td:nth-child({number})")).to_have_text(texts)

    def amend(self, path, change):
        """Have the page see the real reply to a path, changed."""

        def reply(route):
            route.fulfill(body=json.dumps(change(route.fetch().json())))

        self.page.route(f"**{path}", reply)


@pytest.fixture
def tab(browser, daemon):
    page = browser.new_page()
    yield (opened := Tab(page, daemon))
    page.unroute_all(behavior="ignoreErrors")
    page.close()
    assert [each for each in opened.errors if not (opened.tolerated and re.search(opened.tolerated, each))] == []
    assert [url for url in opened.urls if not url.startswith(f"{opened.origin}/")] == []
