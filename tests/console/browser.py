"""The Chromium that is on the PATH, driven by Playwright."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "The console's tests need `chromium` on the PATH."
    with sync_playwright() as playwright:
        with closing(playwright.chromium.launch(executable_path=program, args=_FLAGS)) as browser:
            yield browser
