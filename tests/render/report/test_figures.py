"""Every figure on a page equals the JSON's. The expected values are worked out here, from the JSON's fields."""

import itertools
import re
from collections import Counter

import pytest

import graphlabel
from tests.render.report.pages import REAL, Figure, Time, data_of, frame, share_of_width, table_in, whole_table
from tests.support import shared

TIME = r"[\d.]+ (?:ns|µs|ms|s)\b"
PARTS = {"compute": "compute_ns", "communication": "communication_ns", "copies": "copy_ns", "idle": "idle_ns"}
TIMES = {
    "Time": "time_ns",
    "Bwd": "backward_ns",
    "Busy": "busy_ns",
    "Exposed": "exposed_ns",
    "Gaps": "gap_ns",
    "Idle": "idle_ns",
    "Late": "idle_launch_ns",
    "Sync": "idle_sync_ns",
    "In tiny": "tiny_ns",
    "Comm": "comm_ns",
    "Unhidden": "exposed_comm_ns",
}
SPREAD = {heading: f"{heading.lower()}_ns" for heading in ("Mean", "Median", "p95", "Min", "Max", "Comm")}


def json_of(arguments, **options):
    """A page reads shapes where there are any. Its fold is a switch, so --auto is spelt out here."""
    options = {"auto": False, "engine_steps": True, "repeats": True, "fold": True, "roofline": True} | options
    return graphlabel.summarize(**arguments | options, kernels=True, per_step=True).to_dict()


def slowest(spread):
    if not spread:
        return "-"
    return (f"r{spread['slowest_rank']} " if "slowest_rank" in spread else "") + f"#{spread['slowest']}"


def expected_cell(columns, heading, text, label, root):
    def ratio(top, bottom):
        return label[top] / label[bottom] if label[bottom] else 0

    if columns in ("steps", "ranks") and heading in SPREAD:
        return Time(label.get("per_step" if columns == "steps" else "ranks", {}).get(SPREAD[heading]))
    if heading in TIMES:
        return Time(label[TIMES[heading]])
    if heading == "Critical":
        assert text.endswith("?") == bool(label["critical_unknown_ns"])
        return text if Time(label["critical_ns"]) == text.removesuffix("?") else label["critical_ns"]
    if heading == "Straggler":
        ranks = label["ranks"]
        usual = ranks["max_ns"] - ranks["excess_ns"]
        return "" if ranks["straggler"] is None else f"rank {ranks['straggler']} (+{ranks['excess_ns'] / usual:.0%})"
    if heading == "Bound":
        part = ratio("compute_bound_ns", "rated_ns")
        return "-" if not label["rated_ns"] else "compute" if part >= 0.75 else "memory" if part <= 0.25 else "both"
    is_root = not label["path"]
    return {
        "Share": lambda: Figure(label["time_ns"] / root["time_ns"]),
        "Total": lambda: Time(label["time_ns"]),
        "Self": lambda: Time(0 if is_root else label["self_ns"]),
        "Fwd": lambda: Time(label["time_ns"] - label["backward_ns"]),
        "Per call": lambda: Time(0 if is_root else ratio("time_ns", "calls")),
        "Calls": lambda: Figure(0 if is_root else label["calls"]),
        "Max at": lambda: slowest(label.get("per_step")),
        "Eager": lambda: Figure(ratio("outside_graph_ns", "time_ns")),
        "Tiny": lambda: Figure(label["tiny_events"]),
        "Formula": lambda: Figure(ratio("modelled_ns", "time_ns")),
        "TFLOP/s": lambda: Figure(ratio("flops", "modelled_ns") / 1e3),
        "GB/s": lambda: Figure(ratio("bytes", "modelled_ns")),
        "Of limit": lambda: Figure(ratio("ideal_ns", "rated_ns")),
        "Gain": lambda: Time(max(label["rated_ns"] - label["ideal_ns"], 0)),
        "Sent MB": lambda: Figure(label["comm_bytes"] / 1e6),
        "Bus GB/s": lambda: Figure(ratio("bus_bytes", "bus_ns")),
    }[heading]()


@pytest.fixture(scope="module", params=REAL)
def case(request, real):
    file, arguments = real(request.param)
    return file, arguments, json_of(arguments)


@pytest.mark.parametrize(("by", "fold"), [("label", True), ("label", False), ("category", True), ("kernel", True)])
def test_every_cell_of_the_table(case, by, fold):
    file, arguments, summary = case
    if (by, fold) != ("label", True):
        summary = json_of(arguments, by=by, fold=fold)
    # Below a kernel or a category, a page has only the three innermost labels.
    labels = [label for label in summary["labels"] if by == "label" or len(label["path"]) <= 4]
    trees = [tree for tree in data_of(file)["trees"] if tree["by"] == by]
    tree = next((tree for tree in trees if tree["fold"] == fold), trees[0])
    assert len(tree["name"]) - (tree["name"][-1] == "(no label)") == len(labels)
    for columns in (each for each in tree["column_sets"] if not each["flat"]):
        for column in columns["columns"]:
            for text, label in zip(column["cells"], labels, strict=False):
                if by == "label" or len(label["path"]) < 4:
                    expected = expected_cell(columns["key"], column["heading"], text, label, labels[0])
                    assert expected == text, (column["heading"], label["path"])


def test_the_table_shows_those_cells_and_its_top_rows_add_up(case, open_page):
    file, _, summary = case
    tree = data_of(file)["trees"][0]
    columns = next(each for each in tree["column_sets"] if each["key"] == "time")["columns"]
    expected = [{column["heading"]: column["cells"][row] for column in columns} for row in range(len(tree["name"]))]
    assert whole_table(open_page(file, "#opening=all&columns=time")) == expected
    top = [time for time, parent in zip(tree["time_ns"], tree["parent"], strict=True) if parent == 0]
    assert sum(top) == summary["labels"][0]["time_ns"]


def test_the_top_of_the_page(case, open_page):
    file, arguments, summary = case
    page, steps = open_page(file), summary["steps"]
    kinds = [kind for kind in steps["kinds"] or [steps] if kind["elapsed"]]
    assert page.inner_text("#subtitle") == ", ".join(summary["devices"])
    # The mean leads, unless one gap would make it mislead.
    headline = page.inner_text("#headline").split("With it, ")[-1]
    assert Time(kinds[0]["elapsed"]["mean_ns"]) == re.search(TIME, headline)[0]
    for bar, kind in zip(page.locator(".bar-row").all(), kinds, strict=True):
        assert Time(kind["elapsed"]["mean_ns"]) == bar.locator("b").inner_text().split(": ")[1]
        keys = dict(text.split(" ", 1) for text in bar.locator(".keys > span").all_text_contents())
        parts = {name: kind["breakdown"][field] for name, field in PARTS.items() if kind["breakdown"][field]}
        assert {name: Time(ns) for name, ns in parts.items()} == keys
        for name, ns in parts.items():
            drawn = share_of_width(bar.locator(f".bar [title={name}]"), bar.locator(".bar"))
            assert drawn == pytest.approx(ns / kind["elapsed"]["mean_ns"], abs=0.002)

    root = summary["labels"][0]
    shares = dict(text.split() for text in page.locator("#category-bar .keys > span").all_text_contents())
    assert {row["name"]: Figure(row["time_ns"] / root["time_ns"]) for row in summary["categories"]} == shares
    totals = re.search(rf"({TIME}) in ([\d,]+) event", page.inner_text("#totals"))
    assert (Time(root["time_ns"]), Figure(root["events"])) == totals.groups()
    findings = page.locator("#findings li > span").all_text_contents()
    findings = [re.sub(r"graphlabel \w+ (?=--)", "", text) for text in findings]
    expected = [finding["message"] for finding in summary["findings"]]
    assert findings[: len(expected)] == expected
    without_roofline = json_of(arguments, roofline=False)["findings"]
    assert set(findings[len(expected) :]) <= {finding["message"] for finding in without_roofline}


def test_frames_and_their_kernels(case, open_page):
    file, _, summary = case
    page, labels = open_page(file), summary["labels"]
    for drawn in page.locator("#flame [role=treeitem]").all()[:12]:
        if drawn.get_attribute("aria-label") == "(no label)":
            continue
        label = labels[int(drawn.get_attribute("id").removeprefix("frame-"))]
        share = label["time_ns"] / labels[0]["time_ns"]
        assert share_of_width(drawn, page.locator("#flame")) == pytest.approx(share, abs=0.002)
        drawn.dispatch_event("mouseenter")
        figures = re.search(rf": ({TIME}) [\w ]+ \((.*?)\), self ({TIME}|0)", page.inner_text("#flame-status")).groups()
        assert (Time(label["time_ns"]), Figure(share), Time(label["self_ns"] if label["path"] else 0)) == figures
    for number, label in list(enumerate(labels))[:3]:
        times, events = Counter(), Counter()
        for below in labels:
            for kernel in below.get("kernels", ()) if below["path"][: len(label["path"])] == label["path"] else ():
                times[kernel["name"]] += kernel["time_ns"]
                events[kernel["name"]] += kernel["events"]
        shown = {cells.pop("name"): cells for cells in table_in(open_page(file, f"#row={number}"), "#details")}
        assert shown == {
            name: {
                "Time": Time(time),
                "Of this row": Figure(time / label["time_ns"]),
                "Per call": Time(time / events[name]),
                "Calls": Figure(events[name]),
            }
            for name, time in times.items()
        }


def test_the_timeline_has_the_median_step_and_the_slowest(case, open_page):
    file, _, summary = case
    elapsed = (summary["steps"]["kinds"] or [summary["steps"]])[0]["elapsed"]
    captions = open_page(file).locator("#steps p").all_text_contents()
    assert Time(elapsed["max_ns"]) == re.search(TIME, captions[-1])[0]
    if summary["steps"]["unit"] != "trace":
        assert f"#{elapsed['slowest']}" in captions[-1]
    if len(captions) == 2 and elapsed["count"] % 2:
        assert Time(elapsed["median_ns"]) == re.search(TIME, captions[0])[0]


def test_graphs_and_blocks(real, open_page):
    file, arguments = real("vllm")
    page, summary = open_page(file), json_of(arguments)
    assert {cells.pop("name"): cells for cells in table_in(page, "#graphs")} == {
        graph["name"]: {
            "Replays": Figure(graph["replays"]),
            "Time": Time(graph["time_ns"]),
            "Median span": Time(graph["duration"]["median_ns"]),
            "Max span": Time(graph["duration"]["max_ns"]),
            "Slowest": slowest(graph["duration"]),
        }
        for graph in summary["graphs"]
    }
    assert page.locator("#replay-plot circle").count() == sum(graph["replays"] for graph in summary["graphs"])
    for number, pattern in enumerate(summary["blocks"], 1):
        shown = [
            (cells["Category"], cells["Mean"]) for cells in table_in(page, f"#blocks .scrolls:nth-of-type({number})")
        ]
        assert [(kernel["category"], Time(kernel["mean_ns"])) for kernel in pattern["kernels"]] == shown


def test_the_roofline(real, open_page):
    file, arguments = real("sglang")
    shapes = [shape for shape in json_of(arguments)["roofline"]["shapes"] if shape["flops"] and shape["bytes"]]
    page = open_page(file)
    modules = ["MergedColumnParallelLinear", "RowParallelLinear", "QKVParallelLinear", "RowParallelLinear", "Logits"]
    rows, labels = table_in(page, "#roofline"), page.locator("#roofline .point-name").all_text_contents()
    for number, (module, shape, cells) in enumerate(zip(modules, shapes, rows, strict=True), 1):
        assert re.fullmatch(rf"{number}\. .*/{module}.*: {shape['shape']}", cells.pop("name"))
        assert any(text.startswith(f"{number}. ") and module in text for text in labels)
    dots = [dot.bounding_box() for dot in page.locator("#roofline circle").all()]
    for one, other in itertools.combinations(dots, 2):
        assert max(abs(one["x"] - other["x"]), abs(one["y"] - other["y"])) > 10
    assert rows == [
        {
            "In all": Time(shape["time_ns"]),
            "Per call": Time(shape["time_ns"] / shape["calls"]),
            "TFLOP/s": Figure(shape["flops"] / shape["time_ns"] / 1e3),
            "GB/s": Figure(shape["bytes"] / shape["time_ns"]),
            "Of limit": Figure((shape["ideal_ns"] or 0) / shape["time_ns"]),
        }
        for shape in shapes
    ]
    heights = page.locator("#roofline circle").evaluate_all("dots => dots.map((dot) => dot.cy.baseVal.value)")
    rates = [shape["flops"] / shape["time_ns"] for shape in shapes]
    assert [rate for _, rate in sorted(zip(heights, rates, strict=True))] == sorted(rates, reverse=True)


def test_the_heat_map_and_the_ranks(real, open_page):
    file, arguments = real("ranks")
    page, summary = open_page(file), json_of(arguments)
    links = [link.get_attribute("href") for link in page.locator("#heat-map a").all()]
    labels = [summary["labels"][int(re.search(r"row=(\d+)", link)[1])] for link in links]
    rows = table_in(page, "#heat-map")
    del rows[1]  # the time in collectives
    assert len(rows) > 3
    for cells, label in zip(rows, labels, strict=True):
        assert cells["name"].endswith((label["path"] or ["All work"])[-1])
        extremes = [Time(label["ranks"][field]) for field in ("min_ns", "max_ns")]
        assert [cells["Rank 0"], cells["Rank 1"]] in (extremes, extremes[::-1])
    ranks = summary["ranks"]["files"]
    assert [rows[0]["Rank 0"], rows[0]["Rank 1"]] == [Time(rank["work_ns"]) for rank in ranks]
    shown = [(cells["Rank"], cells["Steps"], cells["Work"], cells["Comm"]) for cells in table_in(page, "#rank-table")]
    assert shown == [(str(r["rank"]), str(r["steps"]), Time(r["work_ns"]), Time(r["comm_ns"])) for r in ranks]


def test_the_page_of_a_diff(open_page, tmp_path):
    before, after = (shared(f"traces/leimao_manual_{name}.json.gz") for name in ("eager", "graph"))
    diff = graphlabel.diff(before, after, labels=before, output=tmp_path / "diff.html").to_dict()
    page = open_page(tmp_path / "diff.html", "#opening=all")
    assert "fell from 2.60 ms to 0.93 ms" in page.inner_text("#headline")
    for bar, side in zip(page.locator(".bar-row").all(), ("before", "after"), strict=True):
        breakdown = diff["elapsed"][f"{side}_breakdown"]
        keys = dict(text.split(" ", 1) for text in bar.locator(".keys > span").all_text_contents())
        assert {name: Time(breakdown[field]) for name, field in PARTS.items() if breakdown[field]} == keys
        assert Time(diff["elapsed"][f"{side}_ns"]) == bar.locator("b").inner_text().split(": ")[1]
    for cells, label in zip(whole_table(page), diff["labels"], strict=True):
        old, new = label["before_ns"], label["after_ns"]
        assert cells == {
            "Before": Time(old),
            "After": Time(new),
            "Change": Figure(old and new is not None and new / old - 1),
            "Noise": f"±{label['noise_ns'] / old:.1%}" if old and label["noise_ns"] is not None else "",
            "Verdict": label["verdict"],
        }
    assert frame(page, "(all)").count() == 1
