"""The page of a diff says what the terminal says, and has every kernel with both its times."""

import re

import pytest

import graphlabel
from tests.analyse.made_up import eager
from tests.render.report.pages import DIFFS, Time, frame, go_to, names, row, table_in, whole_table
from tests.support import shared


@pytest.mark.parametrize("name", DIFFS)
def test_it_has_the_terminals_sentences_and_the_jsons_figures(real_diff, open_page, name):
    file, diff = real_diff(name)
    page = open_page(file, "#opening=all")
    in_the_terminal = " ".join(repr(diff).split())
    for sentence in page.locator("#elapsed p").all_text_contents():
        assert re.sub(r"graphlabel diff (?=--)| Show me$", "", sentence) in in_the_terminal
    assert re.search("Passed|Failed|Could not tell", page.inner_text("#circumstances"))
    for cells, label in zip(whole_table(page), diff.to_dict()["labels"], strict=False):
        old, new = label["judged_before_ns"], label["judged_after_ns"]
        assert (cells["Before"], cells["After"], cells["Verdict"]) == (Time(old), Time(new), label["verdict"])
        assert cells["Noise"] == (f"±{label['noise_ns'] / old:.1%}" if old and label["noise_ns"] is not None else "")


def test_it_says_why_and_what_is_unclear(real_diff, open_page):
    assert "unclear" in {cells["Verdict"] for cells in whole_table(open_page(real_diff("graphed")[0]))}
    page = open_page(real_diff("workers")[0])
    assert ("waiting for the DataLoader", "32.8 ms") in [
        (each["name"], each["Before"]) for each in table_in(page, "#why")
    ]


def test_colours_kernels_and_two_files_of_one_name(open_page, tmp_path):
    runs = {
        "old": [("up", 50, "rises"), ("down", 90), ("still", 40, "steady"), ("gone", 9, "old")],
        "new": [("up", 90, "rises"), ("down", 50), ("still", 40, "steady"), ("new", 19, "young")],
    }
    for folder in runs:
        (tmp_path / folder).mkdir()
    before, after = (eager(tmp_path / folder / "t.json", [step] * 6) for folder, step in runs.items())
    graphlabel.diff(before, after, output=tmp_path / "diff.html")
    page = open_page(tmp_path / "diff.html")
    assert page.inner_text("h1") == "old/t.json → new/t.json" and str(tmp_path) not in page.inner_text("body")

    def redness(name):
        colour = frame(page, name).evaluate("node => getComputedStyle(node).backgroundColor")
        red, _, blue, *_ = map(int, re.findall(r"\d+", colour))
        return red - blue

    assert redness("up") > 100 and redness("down") < -100 and abs(redness("still")) < 20
    assert frame(page, "new").count() and not frame(page, "gone").count()
    page.select_option("#basis", "before")
    assert frame(page, "gone").count()

    page.fill("#search", "rises")
    row(page, "up").click()
    page.wait_for_selector("#details td")
    assert table_in(page, "#details") == [
        {"name": "rises", "Before": "50.0 µs", "After": "90.0 µs", "Change": "+80.0%"}
    ]

    go_to(page, "#at=top").click("#kernel-changes a")
    assert dict(zip(names(page), ((each["Before"], each["After"]) for each in whole_table(page)), strict=True)) == {
        "(all)": ("189 µs", "199 µs"),
        "rises": ("50.0 µs", "90.0 µs"),
        "k": ("90.0 µs", "50.0 µs"),
        "steady": ("40.0 µs", "40.0 µs"),
        "old": ("9.00 µs", "-"),
        "young": ("-", "19.0 µs"),
    }


def test_runs_that_cannot_be_compared_get_the_reason_and_no_figures(open_page, tmp_path):
    before, after = (
        shared(f"traces/{name}.json.gz") for name in ("tl_sglang_decode_replay", "tl_vllm_piecewise_replay")
    )
    diff = graphlabel.diff(before, after, output=tmp_path / "diff.html")
    page = open_page(tmp_path / "diff.html")
    assert not diff.comparable and page.is_hidden("#labels") and not page.locator(".bar").count()
    assert page.inner_text("#headline .bold") in " ".join(repr(diff).split())
