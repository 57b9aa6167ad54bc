"""The page behaves as a page should, in Chromium and in Firefox. Clicks and keys are real ones, not scripted events."""

import pytest

import graphlabel
from tests.analyse.made_up import eager
from tests.annotate.browser import chromium
from tests.render.report.firefox import firefox
from tests.render.report.pages import NARROW, WIDE

_PAINTED = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => done(true))))"
_UNTIL = """(condition) => new Promise((done) => {
  const end = Date.now() + 20000, look = () => (%s) || Date.now() > end ? done(Boolean(%s)) : setTimeout(look, 20);
  look();
})"""


class Reader:
    """Does to a page what a person does, in either browser."""

    def __init__(self, tab):
        self.tab, self.run = tab, tab.evaluate

    def wait_until(self, condition):
        assert self.run(_UNTIL % (condition, condition)), condition
        self.run(_PAINTED)

    def open(self, url):
        self.tab.goto("about:blank")
        self.tab.goto(url)
        self.wait_until("document.querySelector('#flame .frame')")

    def change_address(self, address):
        """As if it had been typed into the address bar, which does not load the page again."""
        self.run("(address) => { location.hash = address; }", address)
        self.run(_PAINTED)

    def resize(self, size):
        self.tab.set_viewport_size(size)
        self.wait_until(f"innerWidth {'<' if size is NARROW else '>'} 640")

    def texts(self, selector):
        return self.run("(all) => [...document.querySelectorAll(all)].map((node) => node.textContent)", selector)

    def box(self, selector):
        return self.run("(one) => document.querySelector(one).getBoundingClientRect().toJSON()", selector)

    def middle(self, selector):
        self.run("(one) => document.querySelector(one).scrollIntoView({ block: 'nearest' })", selector)
        self.run(_PAINTED)
        box = self.box(selector)
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def click(self, selector, times=1):
        self.tab.mouse.click(*self.middle(selector), click_count=times)
        self.run(_PAINTED)

    def drag(self, start, end):
        self.middle(start)
        first, last = self.box(start), self.box(end)
        self.tab.mouse.move(first["left"] + 1, first["y"] + first["height"] / 2)
        self.tab.mouse.down()
        self.tab.mouse.move(last["right"] - 1, last["y"] + last["height"] / 2, steps=4)
        self.tab.mouse.up()

    def press(self, *keys):
        for key in keys:
            self.tab.keyboard.press(key)

    def focus(self, id):
        self.run("(id) => document.getElementById(id).focus()", id)

    @property
    def focused(self):
        return self.run("() => document.activeElement.id")

    @property
    def names(self):
        return self.texts("#tree-rows .name")


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request, tmp_path_factory):
    if request.param == "firefox":
        with firefox(tmp_path_factory.mktemp("profile")) as tab:
            yield tab
    else:
        with chromium(offline=True) as context:
            yield context.new_page()


@pytest.fixture(scope="module")
def sglang(tab, real):
    """One loading of the page serves most tests."""
    tab.set_viewport_size(WIDE)
    reader = Reader(tab)
    reader.open(url := real("sglang")[0].as_uri())
    return reader, url


@pytest.fixture
def reader(sglang):
    reader, url = sglang
    if not reader.run("() => location.href").startswith(url):
        reader.open(url)
    reader.resize(WIDE)
    reader.run("() => { getSelection().removeAllRanges(); document.activeElement.blur(); }")
    reader.change_address("at=top")
    return reader


def test_every_picture_is_drawn(reader):
    for part in (".bar span", "#steps .frame", "#flame .frame", "#tree-rows .row", "#roofline circle"):
        assert reader.box(part)["width"] > 0, part


def test_a_reload_a_link_and_back_return_to_the_same_place(reader):
    def state():
        return round(reader.box("#tree")["y"]), reader.names, reader.texts("#details-title")

    reader.change_address("fold=false&opening=all&row=3")
    reader.run("() => { document.getElementById('tree').scrollTop = 26 * 100; scrollBy(0, 37); }")
    reader.wait_until("location.hash.includes('top=100')")
    left, address = state(), reader.run("() => location.href")
    assert reader.run("() => scrollY") > 300 and "(all)" not in left[1]

    reader.tab.reload()
    reader.wait_until("document.querySelector('#flame .frame')")
    assert state() == left
    reader.open(address)
    assert state() == left
    reader.run("() => document.querySelector('#category-bar a').click()")
    assert state() != left
    reader.run("() => history.back()")
    reader.wait_until("location.hash.includes('top=100')")
    assert state() == left


def test_text_in_the_table_can_be_selected_and_copied(reader):
    reader.drag("#row-3 .name", "#row-3 .name")
    assert reader.run("() => String(getSelection())") == "Qwen3DecoderLayer_*"
    reader.click("#row-2 .name", times=2)
    assert "Qwen3Model" in reader.run("() => String(getSelection())")

    reader.run("() => getSelection().removeAllRanges()")
    reader.drag("#row-2 .name", "#row-3 > :last-child")
    reader.run(
        "() => addEventListener('copy', (event) => { window.name = event.clipboardData.getData('text/plain'); })"
    )
    reader.press("Control+c")
    rows = [[*reader.texts(f"#row-{row} .name"), *reader.texts(f"#row-{row} > div + div")] for row in (2, 3)]
    assert [line.split("\t") for line in reader.run("() => window.name").split("\n")] == rows


def test_a_double_click_zooms_to_the_frame_under_it(reader):
    reader.change_address("fold=false")
    for name in ("Qwen3DecoderLayer_20", "Qwen2MLP_20"):
        reader.click(f"#flame [aria-label={name}]", times=2)
        assert reader.texts("#trail button")[-1] == name and reader.texts("#details-title")[0].endswith(name)


def test_focus_survives_escape(reader):
    for picker in ("flame", "tree"):
        reader.focus(picker)
        reader.press("ArrowDown", "Enter")
        place = reader.run("() => document.activeElement.getAttribute('aria-activedescendant')")
        reader.focus("close")
        assert reader.focused == "close"
        reader.press("Escape")
        assert reader.focused == picker and reader.box("#details")["height"] == 0
        assert reader.run("() => document.activeElement.getAttribute('aria-activedescendant')") == place


def test_the_keyboard_reaches_the_timeline_and_the_plots(reader, real):
    reader.run("() => [...document.querySelectorAll('#findings a')].at(-1).focus()")
    stops = []
    while len(stops) < 60 and "roofline-plot" not in stops:
        reader.press("Tab")
        stops.append(reader.focused)
    pictures = ["steps", "flame", "tree", "roofline-plot"]
    assert [stop for stop in stops if stop in pictures] == pictures
    reader.press("Home", "ArrowRight")
    assert reader.texts("#roofline-plot-status")[0].startswith("2. Qwen2MLP_*/RowParallelLinear_*")

    reader.focus("steps")
    reader.press("Home", "ArrowDown", "ArrowDown", "Home", "ArrowRight")
    assert "Qwen3DecoderLayer_0:" in reader.texts("#steps-status")[0]

    reader.open(real("vllm")[0].as_uri())
    reader.focus("replay-plot")
    reader.press("Home")
    first = reader.texts("#replay-plot-status")[0]
    reader.press("ArrowRight")
    assert first.startswith("Replay #") and first != reader.texts("#replay-plot-status")[0]


def test_a_search_finds_one_layer_while_layers_are_folded(reader):
    reader.click("#search")
    reader.press(*"layer_17")
    assert reader.texts("#found")[0].startswith("Found 1 label: ")
    assert [name for name in reader.names if "Layer" in name] == ["Qwen3DecoderLayer_17"]
    reader.change_address("search=DecoderLayer")
    assert [name for name in reader.names if "Layer" in name] == ["Qwen3DecoderLayer_*"]


def test_a_strange_address_breaks_nothing(reader):
    usual = reader.names
    for address in (
        "columns=toString",
        "by=constructor&basis=__proto__&sort=valueOf&__proto__=x&hasOwnProperty=1",
        "row=99999&zoom=-4&toggled=a.b.99999&opening=x&rank=%E0&y=1e999&top=NaN",
        "at=%22%5D&mark=%22%5D&cell=toString&row=1.5",
    ):
        reader.change_address("by=kernel")
        assert reader.names != usual
        reader.change_address(address)
        assert reader.names == usual, address


def test_names_differ_on_a_phone(reader):
    reader.resize(NARROW)
    assert reader.run("() => document.documentElement.scrollWidth <= innerWidth")
    cut = "(all) => [...document.querySelectorAll(all)].filter((node) => node.scrollWidth > node.clientWidth).length"
    assert len(reader.names) > 12 and reader.run(cut, "#tree-rows .name, #tree-rows .name > span") == 0


@pytest.fixture(scope="module")
def small_diff(tmp_path_factory):
    """`a` and `b` both read "1.00 ms" afterwards, and only `c` is under a millisecond."""
    folder = tmp_path_factory.mktemp("diff")
    before = eager(folder / "before.json", [[("a", 2000), ("b", 500), ("c", 990)]] * 4)
    after = eager(folder / "after.json", [[("a", 1001), ("b", 1004), ("c", 990)]] * 4)
    graphlabel.diff(before, after, output=folder / "diff.html")
    return (folder / "diff.html").as_uri()


def test_columns_sort_by_value_and_a_phone_shows_verdicts(reader, small_diff):
    reader.open(small_diff)
    assert reader.texts("#tree-rows .row > :nth-child(3)").count("1.00 ms") == 2
    reader.click("#tree-head > :nth-child(3) button")
    assert reader.names == ["(all)", "b", "a", "c"]
    reader.click("#tree-head > :nth-child(3) button")
    assert reader.names == ["(all)", "c", "a", "b"]

    reader.resize(NARROW)
    assert reader.texts("#tree-rows .row > :last-child")[1:] == ["same", "faster", "slower"]
    assert reader.box("#tree-rows .row > :last-child")["right"] <= reader.box("#tree")["right"] + 1
