"""The real traces that pages are made from, and ways to read a page as its reader does."""

import base64
import json
import re
import zlib

#: Traces, and the files that lend them labels.
REAL = {
    "vllm": (["traces/vllm_nv_a.json.gz"], []),
    "sglang": (["traces/tl_sglang_decode_replay.json.gz"], ["traces/tl_sglang_decode_capture.json.gz"]),
    "ranks": (["cases/dlrm_ranks"], []),
    "shapes": (["traces/leimao_manual_eager.json.gz"], []),
    "loader": (["traces/loader_workers0.json.gz"], []),
    "optimizer": (["traces/kineto_2021_06.json.gz"], []),
    "qwen": (["traces/tl_h100_qwen.json.gz"], []),
}

#: Before, after, and the files that lend labels.
DIFFS = {
    "graphed": ("leimao_manual_eager", "leimao_manual_graph", ["leimao_manual_eager"]),
    "workers": ("loader_workers0", "loader_workers4", []),
}

WIDE, NARROW = {"width": 1280, "height": 900}, {"width": 390, "height": 800}

# Which characters of an element's text are inside every box that clips it.
_VISIBLE_TEXT = """node => {
  let text = "";
  const texts = document.createTreeWalker(node, NodeFilter.SHOW_TEXT), range = document.createRange();
  while (texts.nextNode()) {
    let left = -Infinity, right = Infinity;
    for (let box = texts.currentNode.parentElement; box !== document.body; box = box.parentElement) {
      if (getComputedStyle(box).overflowX === "visible") continue;
      left = Math.max(left, box.getBoundingClientRect().left);
      right = Math.min(right, box.getBoundingClientRect().right);
    }
    for (let at = 0; at < texts.currentNode.length; at++) {
      range.setStart(texts.currentNode, at), range.setEnd(texts.currentNode, at + 1);
      const letter = range.getBoundingClientRect();
      if (!letter.width || (letter.left >= left - 1 && letter.right <= right + 1)) text += texts.currentNode.data[at];
    }
  }
  return text;
}"""

# The table draws only the rows in view, so this scrolls through it.
_WHOLE_TABLE = """() => {
  const box = document.getElementById("tree"), rows = new Map();
  const headings = [...document.querySelectorAll("#tree-head button")].slice(1).map((each) => each.textContent);
  for (let top = 0; top < box.scrollHeight; top += 500) {
    box.scrollTop = top;
    box.dispatchEvent(new Event("scroll"));
    for (const row of document.querySelectorAll("#tree-rows .row")) {
      const cells = headings.map((heading, at) => [heading, row.children[at + 1].textContent]);
      rows.set(Number(row.id.slice("row-".length)), Object.fromEntries(cells));
    }
  }
  return [...rows];
}"""


def data_of(file):
    """What a page holds for its script, as `assets/types.d.ts` describes it. Reading it needs no browser."""
    return json.loads(zlib.decompress(base64.b64decode(re.search(r'id="data"[^>]*>([^<]*)', file.read_text())[1])))


def wait_until_drawn(page):
    page.wait_for_selector("#headline p")
    return page


def _wait_for_its_events(page):
    """A browser tells the page of a scroll or a new size only before it next paints. This returns after that."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def go_to(page, address):
    page.evaluate("address => { location.hash = address; }", address)
    _wait_for_its_events(page)
    return page


def resize(page, **size):
    page.set_viewport_size(size)
    page.wait_for_function("width => innerWidth === width", arg=size["width"])
    _wait_for_its_events(page)


def scroll_table(page, **position):
    page.evaluate("position => document.getElementById('tree').scrollTo(position)", position)
    _wait_for_its_events(page)


def go_back(page):
    """Returns once the page has drawn the earlier view. The address changes before that."""
    page.evaluate("new Promise((done) => { addEventListener('popstate', () => done()); history.back(); })")
    _wait_for_its_events(page)


def visible_texts(locator):
    return locator.evaluate_all(f"nodes => nodes.map({_VISIBLE_TEXT})")


def whole_table(page):
    """The cells of each row by their headings, in the order of the summary's rows. Unlabelled time comes last."""
    return [cells for _, cells in sorted(page.evaluate(_WHOLE_TABLE))]


def table_in(page, selector):
    """The rows of a plain table, each as its cells by their headings. The first cell goes by the key "name"."""
    headings, *rows = page.locator(f"{selector} tr").evaluate_all(
        "rows => rows.map((row) => [...row.children].map((cell) => (cell.querySelector('code') ?? cell).textContent))"
    )
    return [dict(zip(["name", *headings[1:]], cells, strict=True)) for cells in rows]


def described(page, plot):
    """What the line below a plot says of each of its dots, as the pointer moves over them."""
    return page.locator(f"#{plot} circle").evaluate_all(
        """(dots, status) => dots.map((dot) => {
          dot.dispatchEvent(new Event("mouseenter"));
          return document.getElementById(status).textContent;
        })""",
        f"{plot}-status",
    )


def names(page):
    return page.locator("#tree-rows .name").all_text_contents()


def row(page, name):
    return page.locator("#tree-rows .row").filter(has=page.get_by_text(name, exact=True))


def frame(page, name):
    return page.locator("#flame").get_by_role("treeitem", name=name, exact=True)


def share_of_width(part, whole):
    return part.bounding_box()["width"] / whole.bounding_box()["width"]


def is_in_window(page, locator):
    box = locator.bounding_box()
    return box["y"] >= 0 and box["y"] + box["height"] <= page.viewport_size["height"]


class Time:
    """Equals a text such as "8.62 ms" if that is this many nanoseconds, to the digits that it shows."""

    def __init__(self, ns):
        self.ns = ns or 0

    def __eq__(self, text):
        if text in ("-", "0", ""):
            return self.ns == 0
        digits, unit = text.split()
        scale = {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}[unit]
        return abs(float(digits) * scale - self.ns) <= 0.5001 * scale * 10 ** -len(digits.partition(".")[2])

    def __repr__(self):
        return f"{self.ns} ns"


class Figure:
    """The same for a text such as "1,204", "3.05" or "12.5%"."""

    def __init__(self, value):
        self.value = value or 0

    def __eq__(self, text):
        if text in ("-", ""):
            return self.value == 0
        digits = text.removesuffix("%").replace(",", "")
        value = self.value * (100 if text.endswith("%") else 1)
        if digits.startswith("<"):
            return value < float(digits[1:])
        # Only the whole is called 100%.
        slack = 1 if digits == "99.9" else 0.5001
        return abs(float(digits) - value) <= slack * 10 ** -len(digits.partition(".")[2])

    def __repr__(self):
        return repr(self.value)
