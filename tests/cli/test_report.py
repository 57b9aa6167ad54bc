"""The report, in headless Chromium with no network."""

import contextlib

import pytest

import graphlabel
from tests.analyse.made_up import HOSTILE, SPELT, eager, paper, replay
from tests.annotate.browser import chromium
from tests.support import graph, run, write_map, write_trace


@pytest.fixture(scope="module")
def browser():
    with chromium(width=1280, height=900, offline=True) as context:
        yield context


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. The page must raise no error, and ask for nothing but itself."""
    errors, requests, output = [], [], tmp_path / "report.html"
    with contextlib.closing(browser.new_page()) as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))

        def open_report(trace, **options):
            graphlabel.report(trace, output, **options)
            page.goto(output.as_uri())
            return page

        yield open_report
    assert not errors and requests == [output.as_uri()]


def names(page):
    return page.locator("#tree-rows .name").all_text_contents()


def frame(page, name):
    return page.locator("#flame").get_by_role("button", name=name, exact=True)


def width(page, name):
    return frame(page, name).bounding_box()["width"] / page.locator("#flame").bounding_box()["width"]


def test_the_flame_graph_zooms(show, tmp_path):
    trace, labels = paper(tmp_path)
    page = show(trace, labels=labels)
    assert width(page, "left") == pytest.approx(70 / 178, abs=0.002)
    frame(page, "layer").click()
    assert width(page, "left") == pytest.approx(70 / 111, abs=0.002) and not frame(page, "opt").count()
    frame(page, "left").hover()
    assert page.inner_text("#flame-status") == "70.0 µs (39.3%), self 70.0 µs: run/layer/left"
    page.keyboard.press("Escape")
    assert width(page, "opt") == pytest.approx(16 / 178, abs=0.002)


def test_the_tree_sorts_searches_and_shows_kernels(show, tmp_path):
    trace, labels = paper(tmp_path)
    page = show(trace, labels=labels)
    assert names(page) == ["(all)", "run", "layer", "left", "in", "out", "comm", "opt"]
    page.locator("#tree-head").get_by_text("Label").click()
    assert names(page) == ["(all)", "opt", "run", "comm", "layer", "in", "left", "out"]
    page.locator("#tree-head").get_by_text("Gaps").click()
    assert names(page)[:4] == ["(all)", "run", "layer", "out"]
    page.locator("#tree-rows .toggle").nth(1).click()
    assert names(page) == ["(all)", "run", "opt"]
    page.fill("#search", "LEF")
    assert names(page) == ["(all)", "run", "layer", "left"]
    assert page.inner_text("#tree-status") == "1 label found: 70.0 µs (39.3%)"
    assert page.locator(".frame:not(.faded)").all_text_contents() == ["left"]
    page.fill("#search", "")
    page.check("#flat")
    assert names(page)[:3] == ["run/layer/left", "run/comm", "run/layer/in"]
    page.locator("#tree-rows .name").first.click()
    assert page.locator("#kernels td").all_text_contents() == ["gemm", "70.0 µs", "39.3%", "3"]


def test_replays_findings_and_warnings(show, tmp_path):
    trace, labels = paper(tmp_path)
    page = show(trace, labels=labels)
    assert page.locator("#replay-plot circle").all_text_contents() == [
        "Replay #0 of g: 49.0 µs",
        "Replay #1 of g: 58.0 µs",
        "Replay #2 (partial) of g: 23.0 µs",
    ]
    assert page.locator("#findings li").count() == 3 and "partial_replay" in page.inner_text("#warnings")
    assert page.is_hidden("#ranks") and page.is_hidden("#simulated")


def test_ranks(show, tmp_path):
    for rank, work in enumerate([100, 100, 150]):
        eager(
            tmp_path / f"rank{rank}.json", [[("x", work), ("sync", 160 - work, "ncclKernel")]], simulated="No GPU ran"
        )
    page = show(tmp_path, jobs=1)
    assert page.locator(".rank").count() == 3
    assert page.locator(".straggler > span").all_text_contents() == ["Rank 2", "150 µs + 10.0 µs comm"]
    assert page.inner_text("#simulated") == "No GPU ran"


def test_hostile_text_stays_text(show, tmp_path):
    everything = " ".join(HOSTILE) + "<!--<script>"
    labelled = graph("g", [(name, f"n{n}") for n, name in enumerate(HOSTILE)], exec_ids=[2]) | {"name": everything}
    for scope, name in zip(labelled["scopes"], HOSTILE, strict=True):
        scope["name"] = name
    events = replay(1, 90, [(n, name, 100 + 100 * n, 99 - n) for n, name in enumerate(HOSTILE)])
    trace = write_trace(tmp_path / "<img src=x>$script.json", events, simulated=everything)
    page = show([trace, tmp_path / "<b>missing"], labels=write_map(tmp_path / "map", labelled), jobs=1)
    assert names(page)[1:] == SPELT == page.locator(".frame").all_text_contents()[1:]
    for name in SPELT:
        frame(page, name).click()
        assert page.locator("#kernels td span").get_attribute("title") == name
        page.keyboard.press("Escape")
    assert page.inner_text("h1") == trace.name and "<b>missing" in page.inner_text("#warnings")
    assert "<!--<script>" in page.inner_text("#graphs")
    assert (page.locator("img").count(), page.locator("script").count(), page.evaluate("window.ran")) == (0, 2, None)


def test_10000_labels_need_few_elements_and_all_can_be_reached(show, tmp_path):
    step = [(f"block.{n // 100}/op.{n}", 5 + n % 7) for n in range(10_000)]
    page = show(eager(tmp_path / "t.json", [step]))
    page.click("#expand")
    assert page.evaluate("document.querySelectorAll('*').length") < 2000
    page.locator("#tree-head").get_by_text("Label").click()
    page.evaluate("document.getElementById('tree').scrollTop = 1e9")
    page.locator("#tree-rows").get_by_text("op.9999").wait_for()
    page.fill("#search", "op.7777")
    assert names(page) == ["(all)", "block.77", "op.7777"]
    assert (tmp_path / "report.html").stat().st_size < 2_000_000


def test_thinning_the_plot_keeps_the_spike(show, tmp_path):
    events = [
        e for n in range(7000) for e in replay(n + 1, 100 + 50 * n, [(0, "k", 105 + 50 * n, 40 if n == 4321 else 9)])
    ]
    points = show(write_trace(tmp_path / "t", events)).locator("#replay-plot circle").all_text_contents()
    assert len(points) <= 6000 and "Replay #4321 of (graph id 2): 40.0 µs" in points


def test_a_trace_with_no_gpu_events(show, tmp_path):
    assert "no_gpu_events" in show(eager(tmp_path / "t", [[]])).inner_text("#warnings")


def test_the_command_replaces_nothing_unasked(tmp_path):
    trace, output = eager(tmp_path / "t.json", [[("x", 5)]]), tmp_path / "out.html"
    output.write_text("mine")
    refused = run("report", trace, "-o", output)
    assert refused.returncode == 2 and "--force" in refused.stderr and output.read_text() == "mine"
    assert run("report", trace, "-o", trace, "--force").returncode == 2
    assert run("report", trace, "-o", output, "--force").returncode == 0
    assert output.read_text().startswith("<!doctype html>")
