"""Pages of small traces whose figures are known from how they were built, and of awkward ones."""

import pytest

import graphlabel
from tests.analyse.made_up import HOSTILE, SPELT, eager, paper, replay
from tests.render.report.pages import described, frame, names, share_of_width, table_in
from tests.support import graph, run, write_map, write_trace


def test_the_flame_graph_zooms(show, tmp_path):
    trace, labels = paper(tmp_path)
    page = show(trace, labels=labels)
    page.select_option("#basis", "in the whole trace")

    def width(name):
        return share_of_width(frame(page, name), page.locator("#flame"))

    assert width("left") == pytest.approx(70 / 178, abs=0.002)
    frame(page, "layer").click()
    assert width("left") == pytest.approx(70 / 111, abs=0.002) and not frame(page, "opt").count()
    frame(page, "left").hover()
    assert page.inner_text("#flame-status") == "left: 70.0 µs in the whole trace (39.3%), self 70.0 µs, in run/layer"
    page.keyboard.press("Escape")
    assert width("opt") == pytest.approx(16 / 178, abs=0.002)


def test_the_tree_sorts_searches_and_shows_kernels(show, tmp_path):
    trace, labels = paper(tmp_path)
    page = show(trace, labels=labels)
    page.select_option("#basis", "in the whole trace")
    assert names(page) == ["(all)", "run", "layer", "left", "in", "out", "comm", "opt", "(no label)"]
    page.locator("#tree-head").get_by_text("Name").click()
    assert names(page) == ["(all)", "(no label)", "opt", "run", "comm", "layer", "in", "left", "out"]
    page.select_option("#columns", "idle")
    page.locator("#tree-head").get_by_text("Gaps").click()
    assert names(page)[:4] == ["(all)", "run", "layer", "out"]
    page.locator("#tree-rows .toggle").nth(1).click()
    assert sorted(names(page)) == ["(all)", "(no label)", "opt", "run"]
    page.fill("#search", "LEF")
    assert names(page) == ["(all)", "run", "layer", "left"]
    assert page.inner_text("#found") == "Found 1 label: 70.0 µs in the whole trace (39.3%)"
    assert page.locator("#flame .frame:not(.faded)").all_text_contents() == ["left"]
    page.fill("#search", "")
    page.check("#flat")
    assert names(page)[:3] == ["run/layer/left", "run/comm", "run/layer/in"]
    page.locator("#tree-rows .name").first.click()
    page.wait_for_selector("#details td")
    assert page.locator("#details td").all_text_contents() == ["gemm", "70.0 µs", "100%", "23.3 µs", "3"]


def test_the_timeline_puts_each_label_where_it_ran(show, tmp_path):
    steps = [[("a", 90), ("b", 290 if number == 1 else 90)] for number in range(4)]
    page = show(eager(tmp_path / "t.json", steps))
    captions = ["A typical step, #2: 200 µs", "The slowest step, #1: 400 µs"]
    assert page.locator("#steps p").all_text_contents() == captions
    for track, length in zip(page.locator("#steps .track").all(), (90, 290), strict=True):
        second, whole = track.locator(".frame").nth(1), track.bounding_box()
        assert second.text_content() == "b"
        assert (second.bounding_box()["x"] - whole["x"]) / whole["width"] == pytest.approx(100 / 400, abs=0.002)
        assert share_of_width(second, track) == pytest.approx(length / 400, abs=0.002)


def test_replays_and_warnings(show, tmp_path):
    trace, labels = paper(tmp_path)
    page = show(trace, labels=labels)
    assert described(page, "replay-plot") == [
        "Replay #0 of g: 49.0 µs",
        "Replay #1 of g: 58.0 µs",
        "Replay #2 (partial) of g: 23.0 µs",
    ]
    assert "partial_replay" in page.text_content("#warnings")
    assert page.is_hidden("#ranks") and page.is_hidden("#roofline") and not page.inner_text("#notices")


def test_ranks(show, tmp_path):
    for rank, work in enumerate([100, 100, 150]):
        step = [("x", work), ("sync", 160 - work, "ncclKernel")]
        eager(tmp_path / f"rank{rank}.json", [step], simulated="No GPU ran")
    page = show(tmp_path, jobs=1)
    assert table_in(page, "#heat-map")[-1] == {"name": "x", "Rank 0": "100 µs", "Rank 1": "100 µs", "Rank 2": "150 µs"}
    assert page.locator("#heat-map th .red").all_text_contents() == ["Rank 2"]
    assert page.inner_text("#notices") == "No GPU ran"


def test_hostile_text_stays_text(show, open_page, tmp_path):
    everything = " ".join(HOSTILE) + "<!--<script>"
    labelled = graph("g", [(name, f"n{n}") for n, name in enumerate(HOSTILE)], exec_ids=[2]) | {"name": everything}
    for scope, name in zip(labelled["scopes"], HOSTILE, strict=True):
        scope["name"] = name
    events = replay(1, 90, [(n, name, 100 + 100 * n, 99 - n) for n, name in enumerate(HOSTILE)])
    trace = write_trace(tmp_path / "<img src=x>$script.json", events, simulated=everything)
    labels = write_map(tmp_path / "map", labelled)

    def assert_nothing_ran(page):
        assert sorted(names(page)[1:]) == sorted(SPELT)
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)
        assert page.evaluate("window.ran") is None

    page = show([trace, tmp_path / "<b>missing"], labels=labels, jobs=1)
    assert page.locator("#flame .frame").all_text_contents()[1:] == SPELT
    for name in SPELT:
        frame(page, name).click()
        assert [cells["name"] for cells in table_in(page, "#details")] == [name]
        page.keyboard.press("Escape")
    assert page.inner_text("h1") == trace.name and "<b>missing" in page.text_content("#warnings")
    assert "<!--<script>" in page.inner_text("#graphs")
    assert_nothing_ran(page)
    graphlabel.diff(trace, trace, labels=labels, output=tmp_path / "diff.html")
    assert_nothing_ran(open_page(tmp_path / "diff.html"))


def test_10000_labels_need_few_elements_and_all_can_be_reached(show, tmp_path):
    step = [(f"block.{n // 100}/op.{n}", 5 + n % 7) for n in range(10_000)]
    page = show(eager(tmp_path / "t.json", [step]))
    page.click("#expand")
    assert page.evaluate("document.querySelectorAll('#labels *').length") < 2000
    assert page.evaluate("document.querySelectorAll('*').length") < 6000
    page.locator("#tree-head").get_by_text("Name").click()
    page.evaluate("document.getElementById('tree').scrollTop = 1e9")
    page.locator("#tree-rows").get_by_text("op.9999").wait_for()
    page.fill("#search", "op.7777")
    assert names(page) == ["(all)", "block.77", "op.7777"]
    assert (tmp_path / "report.html").stat().st_size < 2_000_000


def test_thinning_the_plot_keeps_the_spike(show, tmp_path):
    events = [
        e for n in range(7000) for e in replay(n + 1, 100 + 50 * n, [(0, "k", 105 + 50 * n, 40 if n == 4321 else 9)])
    ]
    points = described(show(write_trace(tmp_path / "t", events)), "replay-plot")
    assert len(points) <= 6000 and "Replay #4321 of (graph id 2): 40.0 µs" in points


def test_a_trace_with_no_gpu_events(show, tmp_path):
    assert "1 trace held no GPU work." in show(eager(tmp_path / "t", [[]])).inner_text("#warnings")


@pytest.mark.parametrize("by", ["graph", "step", "op", "source", "shape", "kernel"])
def test_the_page_opens_with_the_grouping_that_was_asked_for(show, tmp_path, by):
    trace, labels = paper(tmp_path)
    page = show(trace, labels=labels, by=by)
    assert page.input_value("#by") == by
    if page.is_visible("#basis"):
        page.select_option("#basis", "in the whole trace")
    assert names(page)[1] == graphlabel.summarize(trace, labels=labels, by=by).labels[1].path[0]


@pytest.mark.parametrize("command", ["report", "diff"])
def test_the_command_replaces_nothing_unasked(tmp_path, command):
    trace, output = eager(tmp_path / "t.json", [[("x", 5)]]), tmp_path / "out.html"
    start = [command, trace, trace] if command == "diff" else [command, trace]
    output.write_text("mine")
    refused = run(*start, "-o", output)
    assert refused.returncode == 2 and "--force" in refused.stderr and output.read_text() == "mine"
    assert run(*start, "-o", trace, "--force").returncode == 2
    assert run(*start, "-o", output, "--force").returncode == 0
    assert output.read_text().startswith("<!doctype html>")
