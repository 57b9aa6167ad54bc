"""What someone who has never run graphlabel does with a page made from a real trace."""

import re

import pytest

import graphlabel
from tests.analyse.made_up import eager
from tests.render.report.pages import (
    Time,
    frame,
    go_back,
    is_in_window,
    names,
    resize,
    scroll_table,
    table_in,
    visible_texts,
    wait_until_drawn,
    whole_table,
)
from tests.support import shared
from trace_tools.model.warnings import KINDS, RUN
from trace_tools.render.report.caveats import MEANINGS


def test_long_names_can_be_told_apart(real, open_page):
    page = open_page(real("sglang")[0])
    page.uncheck("#fold")
    layers = page.locator("#flame [aria-label*=DecoderLayer]")
    assert len(set(visible_texts(layers))) == layers.count() == 36

    narrow = page.locator("#flame [aria-label*=RadixAttention]").nth(7)
    narrow.hover()
    (status,) = visible_texts(page.locator("#flame-status"))
    assert status.startswith(narrow.get_attribute("aria-label")) and status == page.text_content("#flame-status")

    page.check("#flat")
    shown = visible_texts(page.locator("#tree-rows .name"))
    assert len(set(shown)) == len(shown) > 10

    narrow.click()
    assert visible_texts(page.locator("#trail button")) == page.locator("#trail button").all_text_contents()
    assert page.locator("#trail button").count() > 4


def test_only_one_of_several_instances_goes_by_its_number(show, tmp_path):
    step = [("wide", 450), ("Sampler_7", 15), *((f"Layer_{number}", 15) for number in range(3))]
    page = show(eager(tmp_path / "t.json", [step] * 3))
    for picture in ("#flame", "#steps .track >> nth=0"):
        shown = set(page.locator(picture).locator(".frame").all_text_contents())
        assert {"0", "1", "2", "Sampler_7"} <= shown and "7" not in shown


def test_folding_sums_the_layers_and_keeps_the_odd_one_in_sight(show, tmp_path):
    step = [(f"layers.{number}/mlp", 30 if number == 5 else 10) for number in range(8)]
    page = show(eager(tmp_path / "t.json", [step] * 3), auto=True)
    assert names(page) == ["(all)", "layers.*", "mlp"]
    assert whole_table(page)[1]["Time"] == "100 µs"
    assert "layers.5" in page.inner_text("#stands-out")
    page.click("#row-1 .stands-out")
    page.get_by_text("layers.5 stands out: 30.0 µs per call, the others 10.0 µs").wait_for()
    for link in ("#details a", "#stands-out a"):
        page.locator(link).first.click()
        assert page.text_content("[aria-selected=true] .name").startswith(("layers.5", "mlp"))
        assert page.inner_text(".marked") == "30.0 µs" and "layers.5" in page.inner_text("#details-title")


@pytest.mark.parametrize("where", ["#frame-1", "#row-1"])
def test_a_label_with_children_shows_its_kernels_in_view(real, open_page, where):
    page = open_page(real("sglang")[0])
    assert page.get_attribute("#row-1", "aria-expanded") == "true"
    page.click(where)
    page.wait_for_selector("#details td")
    assert len(table_in(page, "#details")) > 3 and is_in_window(page, page.locator("#details td").first)


def test_all_shows_every_kernel_and_search_finds_one(real, open_page):
    file, arguments = real("vllm")
    kernels = graphlabel.summarize(arguments["trace"], by="kernel", depth=1).labels[1:]
    page = open_page(file, "#basis=in the whole trace")
    frame(page, "(all)").click()
    assert {cells["name"] for cells in table_in(page, "#details")} == {kernel.path[0] for kernel in kernels}

    page.locator("#details summary").first.click()
    page.locator("#details code").first.click()
    assert page.evaluate("String(getSelection())") == kernels[0].path[0]

    page.fill("#search", "Marlin")
    marlin = [kernel for kernel in kernels if "marlin" in kernel.path[0].lower()]
    found = re.search(r"(\d+) kernels?: (\S+ \S+) ", page.inner_text("#found"))
    assert found.groups() == (str(len(marlin)), Time(sum(kernel.time_ns for kernel in marlin)))


def test_the_slowest_replay_is_named(real, open_page):
    file, arguments = real("vllm")
    slowest = max((graph.duration for graph in graphlabel.summarize(**arguments).graphs), key=lambda span: span.max_ns)
    page = open_page(file)
    assert f"slowest: #{slowest.slowest}," in "".join(page.locator("#replay-plot text").all_text_contents())
    assert f"#{slowest.slowest}" in [cells["Slowest"] for cells in table_in(page, "#graphs")]


def test_the_columns_of_ranks_mean_what_they_do_in_the_terminal(real, open_page):
    file, arguments = real("ranks")
    page = open_page(file)
    whole = whole_table(page)[0]
    assert list(whole) == ["Share", "Mean", "Min", "Max", "Comm", "Straggler"]
    assert "per step" in page.inner_text("#caption")
    assert whole["Comm"] == Time(graphlabel.summarize(**arguments).labels[0].ranks.comm_ns)


def test_backward_is_told_from_forward(real, open_page):
    page = open_page(real("shapes")[0])
    assert "Backward kernels count under their forward code." in page.inner_text("#notes")
    stretches = page.locator("#steps .track").first.locator(".frame", has_text="forward_pass")
    assert stretches.all_text_contents() == ["## forward_pass ##", "backward of ## forward_pass ##"]


def test_names_stay_when_the_table_scrolls_sideways(real, open_page):
    page = open_page(real("shapes")[0])
    resize(page, width=700, height=900)
    name, figure = page.locator("#row-1 .name"), page.locator("#row-1 > :last-child")
    before = name.bounding_box()["x"], figure.bounding_box()["x"]
    scroll_table(page, left=1_000_000)
    assert name.bounding_box()["x"] == before[0] and figure.bounding_box()["x"] < before[1] - 100


def test_scrolling_keeps_the_rows_that_stay_in_view_and_the_text_selected_in_them(real, open_page):
    page = open_page(real("sglang")[0], "#fold=false&opening=all")
    page.locator("#row-12 .name").select_text()
    selected = page.evaluate("String(getSelection())")
    for top in (300, 100):
        scroll_table(page, top=top)
        assert page.evaluate("String(getSelection())") == selected != ""
        numbers = page.locator("#tree-rows .row").evaluate_all("rows => rows.map((row) => Number(row.id.slice(4)))")
        assert numbers == list(range(numbers[0], numbers[0] + 36)) and (numbers[0] > 0) == (top == 300)


def test_the_keyboard_alone_is_enough(real, open_page):
    page = open_page(real("sglang")[0], "#fold=false")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.evaluate(
            "[document.activeElement.id, document.activeElement.getAttribute('aria-activedescendant')]"
        )

    page.focus("#flame")
    assert press("ArrowDown") == ["flame", "frame-1"]
    assert press("ArrowDown", "ArrowUp", "Enter") == ["flame", "frame-1"] and "zoom=1" in page.url
    first = press("ArrowDown", "ArrowDown")
    assert "DecoderLayer" in page.get_attribute(f"#{first[1]}", "aria-label")
    assert press("ArrowRight") != first and press("ArrowLeft") == first
    press("Escape")

    page.focus("#tree")
    assert press("Home", "ArrowDown", "ArrowLeft") == ["tree", "row-1"]
    assert page.get_attribute("#row-1", "aria-expanded") == "false"
    assert press("ArrowRight", "ArrowRight", "Enter") == ["tree", "row-2"]
    assert page.get_attribute("#row-2", "aria-selected") == "true" and page.is_visible("#details")
    assert is_in_window(page, page.locator(f"#{press('End')[1]}"))


def test_a_warning_says_what_it_means_for_the_figures(show):
    page = show(shared("traces/leimao_manual_graph.json.gz"), labels=shared("cases/rtx5080/labels.json"))
    meanings = page.locator("#warnings li > span").all_text_contents()
    assert any(text.startswith("1 replay of CUDA graphs lost some kernels") and "too low" in text for text in meanings)
    assert not re.search(r"\b1 \w+s\b|label map|--\w|graphlabel", " ".join(meanings))
    assert "warm-up" not in page.inner_text("#warnings") and "warm-up" in page.text_content("#warnings")


def test_every_warning_that_a_page_can_have_has_a_meaning():
    assert MEANINGS.keys() == KINDS.keys() - RUN.keys() - {"coarse_times"}


def test_a_filter_is_named_at_the_top(show):
    page = show(shared("traces/vllm_nv_a.json.gz"), replays="10-12")
    assert "GPU work in replays 10-12, not of the whole trace" in page.inner_text("#notices")
    assert is_in_window(page, page.locator("#notices"))


def test_reload_and_back_keep_the_view(real, open_page):
    file = real("vllm")[0]
    page = open_page(file)

    def state():
        controls = [page.input_value(control) for control in ("#by", "#columns", "#search")]
        return controls, page.is_checked("#fold"), names(page), page.inner_text("#trail"), page.is_visible("#details")

    first = state()
    page.select_option("#by", "category")
    second = state()
    page.select_option("#columns", "idle")
    page.fill("#search", "gemm")
    page.click("#frame-1")
    last = state()
    page.reload()
    wait_until_drawn(page)
    assert state() == last
    for _ in range(3):
        go_back(page)
    assert state() == second != first
    go_back(page)
    assert state() == first


def test_ranks_with_one_step_each_and_blocks_of_their_own(real, open_page):
    folder = shared("cases/dlrm_ranks")
    page = open_page(real("ranks")[0])
    assert len(set(re.findall(r"on rank (\d)", page.inner_text("#steps")))) == 2
    assert "(block" not in page.inner_text("#heat-map")
    inferred = [row for row in graphlabel.summarize(folder, auto=True, jobs=1).labels if "(block" in str(row.path)]
    assert inferred and {row.ranks.straggler for row in inferred} == {None}
