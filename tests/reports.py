"""Reads a logged report, and opens a browser, for the tests of what people see."""

import shutil
from contextlib import contextmanager
from html.parser import HTMLParser
from pathlib import Path

import pytest

QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# MLflow draws only the columns and charts that are in view.
WINDOW = {"width": 2000, "height": 2400}
needs_browser = pytest.mark.skipif(
    shutil.which("chromium") is None, reason="needs `chromium` on PATH"
)


@contextmanager
def browser_page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=path, args=QUIET_BROWSER)
        page = browser.new_page(viewport=WINDOW)
        page.set_default_timeout(180_000)
        yield page


def report_of(client, run_id):
    return Path(client.download_artifacts(run_id, "report.html")).read_text(encoding="utf-8")


class Parsed(HTMLParser):
    """The words that a reader sees, and every element with its attributes."""

    def __init__(self, page):
        super().__init__()
        self.words, self.elements = [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem not in ("script", "style"):
            self.words += data.split()


def text_of(page):
    return " ".join(Parsed(page).words)
