"""Every figure on a page equals the JSON's. The expected values are worked out here, from the JSON's fields."""

import itertools
import re

import pytest

import graphlabel
from tests.render.report.pages import Figure, Time, data_of, row, share_of_width, table_in, whole_table

WHOLE = "in the whole trace"
TIME = r"[\d.]+ (?:ns|µs|ms|s)\b"
PARTS = {"compute": "compute_ns", "communication": "communication_ns", "copies": "copy_ns", "idle": "idle_ns"}
TIMES = {
    "Time": "time_ns",
    "Bwd": "backward_ns",
    "Wall": "wall_ns",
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


@pytest.fixture(scope="module", params=["vllm", "sglang", "ranks", "shapes"])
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
    trees = [tree for tree in data_of(file)["trees"] if (tree["by"], tree["basis"]) == (by, WHOLE)]
    if not trees:
        # The trace is one step. Its table has that step's wall time, which the JSON's rows do not.
        trees = [tree for tree in data_of(file)["trees"] if tree["by"] == by]
        assert trees[0]["mean_of"] == 1
    tree = next((tree for tree in trees if tree["fold"] == fold), trees[0])
    assert len(tree["name"]) - (tree["name"][-1] == "(no label)") == len(labels)
    for columns in (each for each in tree["column_sets"] if not each["flat"]):
        for column in columns["columns"]:
            for text, label in zip(column["cells"], labels, strict=False):
                is_comparable = tree["basis"] == WHOLE or column["heading"] != "Wall"
                if is_comparable and (by == "label" or len(label["path"]) < 4):
                    expected = expected_cell(columns["key"], column["heading"], text, label, labels[0])
                    assert expected == text, (column["heading"], label["path"])


def test_the_table_shows_those_cells_and_its_top_rows_add_up(case, open_page):
    file = case[0]
    tree = data_of(file)["trees"][0]
    columns = tree["column_sets"][0]["columns"]
    expected = [{column["heading"]: column["cells"][row] for column in columns} for row in range(len(tree["name"]))]
    assert whole_table(open_page(file, "#opening=all&columns=time")) == expected
    top = [time for time, parent in zip(tree["time_ns"], tree["parent"], strict=True) if parent == 0]
    assert sum(top) == tree["time_ns"][0]


def test_the_top_of_the_page(case, open_page):
    file, arguments, summary = case
    page, steps = open_page(file), summary["steps"]
    kinds = [kind for kind in steps["kinds"] or [steps] if kind["elapsed"]]
    assert page.inner_text("#subtitle") == ", ".join(summary["devices"])
    in_the_terminal = " ".join(
        " ".join(repr(graphlabel.summarize(**arguments, per_step=per)) for per in (False, True)).split()
    )
    for sentence in page.locator("#headline p, #totals p").all_text_contents():
        assert re.sub(r"graphlabel \w+ (?=--)", "", sentence) in in_the_terminal
    for bar, kind in zip(page.locator(".bar-row").all(), kinds, strict=True):
        assert Time(kind["elapsed"]["mean_ns"]) == bar.locator("b").inner_text().split(": ")[1]
        keys = dict(text.split(" ", 1) for text in bar.locator(".keys > span").all_text_contents())
        parts = {name: kind["breakdown"][field] for name, field in PARTS.items() if kind["breakdown"][field]}
        assert {name: Time(ns) for name, ns in parts.items()} == keys
        drawn = share_of_width(bar.locator(".bar [title=idle]"), bar.locator(".bar"))
        assert drawn == pytest.approx(parts["idle"] / kind["elapsed"]["mean_ns"], abs=0.002)


def test_the_page_opens_with_a_step_of_the_headlines_kind(real, open_page):
    """The expected figures come from the table of events, over the decode steps that have a successor."""
    file, arguments = real("vllm")
    events = graphlabel.events(arguments["trace"], repeats=True)
    # A prefill step and a mixed one come first.
    decode = events[events["step"].between(2, events["step"].max() - 1)]
    steps, page = decode["step"].nunique(), open_page(file)
    assert page.input_value("#basis") == "per decode step" and steps == 14
    assert whole_table(page)[0]["Time"] == Time(decode["time_ns"].sum() / steps)
    by_category = decode.groupby("category", observed=True)["time_ns"].sum() / decode["time_ns"].sum()
    shares = dict(text.split() for text in page.locator("#category-bar .keys > span").all_text_contents())
    assert {name: Figure(part) for name, part in by_category.items()} == shares

    row(page, "(no label)").click()
    page.wait_for_selector("#details td")
    bare = decode[decode["path"].fillna("") == ""]
    assert {cells.pop("name"): cells for cells in table_in(page, "#details")} == {
        name: {
            "Time": Time(times.sum() / steps),
            "Of this row": Figure(times.sum() / bare["time_ns"].sum()),
            "Per call": Time(times.mean()),
            "Calls": Figure(len(times) / steps),
        }
        for name, times in bare.groupby("name", observed=True)["time_ns"]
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
    for number, pattern in enumerate(summary["blocks"]):
        shown = [(cells["Category"], cells["Mean"]) for cells in table_in(page, f"#blocks table >> nth={number} >>")]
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


def test_the_heat_map_points_at_the_late_rank(real, open_page):
    file, arguments = real("ranks")
    page, ranks = open_page(file), json_of(arguments)["ranks"]["files"]
    work, waits, *labels = table_in(page, "#heat-map")
    for shown, field in ((work, "work_ns"), (waits, "wait_ns")):
        assert [shown[f"Rank {rank['rank']}"] for rank in ranks] == [Time(rank[field]) for rank in ranks]
    assert len(labels) > 3
    coloured = page.locator("#heat-map td[style*=hsl]").evaluate_all("cells => cells.map((cell) => cell.title)")
    assert coloured == [f"Rank 7: {waits['Rank 7']}"]


def test_the_cpus_side_and_memory(real, open_page):
    page = open_page(real("loader")[0])
    account = {cells["name"]: cells["Time"] for cells in table_in(page, "#account .scrolls:nth-of-type(1)")}
    assert account["the DataLoader"] == "32.8 ms" and page.is_hidden("#pools")
    file, arguments = real("shapes")
    eager = graphlabel.memory(arguments["trace"][0]).eager
    assert f"peaks at {eager.peak_bytes / 2**20:.0f} MiB" in open_page(file).inner_text("#memory")
