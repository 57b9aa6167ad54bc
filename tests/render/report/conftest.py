"""Pages are opened in headless Chromium with no network. None may raise an error, or ask for anything but itself."""

import functools

import pytest

import graphlabel
from tests.annotate.browser import chromium
from tests.render.report.pages import DIFFS, REAL, WIDE, go_to, resize, wait_until_drawn
from tests.support import shared


class Window:
    """One tab for all the tests of a file. A page that it has open already is not loaded again."""

    def __init__(self, page):
        self.page, self.loaded, self.errors, self.requests = page, None, [], []
        page.on("pageerror", lambda error: self.errors.append(error))
        page.on("console", lambda message: self.errors.append(message.text))
        page.on("request", lambda request: self.requests.append(request.url.partition("#")[0]))

    def open(self, file, address="#at=top", size=WIDE):
        if self.page.viewport_size != size:
            resize(self.page, **size)
        if self.loaded == (file, file.stat().st_mtime_ns):
            return go_to(self.page, address)
        self.requests.clear()
        self.page.goto("about:blank")
        self.page.goto(file.as_uri() + address)
        self.loaded = file, file.stat().st_mtime_ns
        return wait_until_drawn(self.page)


@pytest.fixture(scope="module")
def window():
    with chromium(**WIDE, offline=True) as context:
        yield Window(context.new_page())


@pytest.fixture
def open_page(window):
    window.errors.clear()
    yield window.open
    assert not window.errors and set(window.requests) == {window.loaded[0].as_uri()}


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


@pytest.fixture(scope="session")
def real_diff(tmp_path_factory):
    """Gives the page of a diff of two real traces, and the diff."""
    folder = tmp_path_factory.mktemp("diffs")

    @functools.cache
    def make(name):
        *sides, labels = DIFFS[name]
        before, after, *lenders = (shared(f"traces/{each}.json.gz") for each in (*sides, *labels))
        output = folder / f"{name}.html"
        return output, graphlabel.diff(before, after, labels=lenders, auto=True, fail_above="2%", output=output)

    return make
