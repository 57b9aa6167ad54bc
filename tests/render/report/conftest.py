"""Pages are opened in headless Chromium with no network. None may raise an error, or ask for anything but itself."""

import contextlib
import functools

import pytest

import graphlabel
from tests.annotate.browser import chromium
from tests.render.report.pages import REAL, wait_until_drawn
from tests.support import shared


@pytest.fixture(scope="module")
def browser():
    with chromium(width=1280, height=900, offline=True) as context:
        yield context


@pytest.fixture
def open_page(browser):
    errors, requests, addresses = [], [], set()
    with contextlib.closing(browser.new_page()) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url.partition("#")[0]))

        def open_file(file, address=""):
            addresses.add(file.as_uri())
            page.goto("about:blank")
            page.goto(file.as_uri() + address)
            return wait_until_drawn(page)

        yield open_file
    assert not errors and set(requests) == addresses


@pytest.fixture
def show(open_page, tmp_path):
    def show_report(trace, **options):
        graphlabel.report(trace, tmp_path / "report.html", force=True, **options)
        return open_page(tmp_path / "report.html")

    return show_report


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """Gives the page of a real trace as the command makes it, and the arguments for a summary of the same."""
    folder = tmp_path_factory.mktemp("pages")

    @functools.cache
    def make(name):
        traces, labels = ([shared(file) for file in files] for files in REAL[name])
        arguments = {"trace": traces, "labels": labels, "auto": True, "jobs": 1}
        graphlabel.report(output=folder / f"{name}.html", **arguments)
        return folder / f"{name}.html", arguments

    return make
