"""Every finding's link ends at the finding's own figure, on a wide screen and on a phone."""

import re

import pytest

import graphlabel
from tests.render.report.pages import DIFFS, NARROW, REAL, WIDE, data_of, go_back
from tests.support import shared

FIGURE = r"(?<![\w.])[+-]?\d[\d,]*(?:\.\d+)?(?: (?:ns|µs|ms|s)\b|%)"
#: Whether the middle of an element and both its ends are in the window, with nothing on top of them.
IS_IN_SIGHT = """node => {
  const { left, right, top, bottom } = node.getBoundingClientRect(), y = (top + bottom) / 2;
  return [left + 8, (left + right) / 2, right - 3].every((x) => node.contains(document.elementFromPoint(x, y)));
}"""


def follow_all(page, links):
    """Yields each link's sentence, with the text of the cell that the link marks."""
    for link in page.locator(links).all():
        sentence = link.evaluate("link => link.parentElement.textContent")
        link.click()
        assert page.locator(".marked").count() == 1, sentence
        assert page.locator(".marked").evaluate(IS_IN_SIGHT), sentence
        yield sentence, page.inner_text(".marked")
        go_back(page)


@pytest.mark.parametrize("name", REAL)
def test_each_finding_leads_to_its_first_figure(real, open_page, name):
    file, arguments = real(name)
    in_the_terminal = [finding.message for finding in graphlabel.summarize(**arguments).findings]
    for size in (WIDE, NARROW):
        page = open_page(file, size=size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        followed = dict(follow_all(page, "#findings a"))
        assert in_the_terminal and all(
            any(text.startswith(message) for text in followed) for message in in_the_terminal
        )
        for sentence, marked in followed.items():
            assert marked == re.search(FIGURE, sentence.replace("under 5 µs", ""))[0], sentence


@pytest.mark.parametrize("case", ["pipeline", "skew_rotating", "spikes_base.json.gz"])
def test_figures_that_no_table_of_the_terminal_has(tmp_path, case):
    graphlabel.report(shared(f"cases/misleading/{case}"), tmp_path / "report.html", auto=True, jobs=1)
    findings = data_of(tmp_path / "report.html")["findings"]
    assert findings and all(each["view"].get("mark") or each["view"].get("cell") for each in findings)


@pytest.mark.parametrize("name", DIFFS)
def test_each_sentence_of_a_diff_leads_to_one_of_its_figures(real_diff, open_page, name):
    for size in (WIDE, NARROW):
        page = open_page(real_diff(name)[0], size=size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        followed = dict(follow_all(page, "#elapsed a"))
        assert len(followed) >= page.locator("#headline p").count() >= 2
        for sentence, marked in followed.items():
            assert marked in re.findall(FIGURE, sentence), sentence


@pytest.mark.parametrize("name", REAL)
def test_no_flag_stands_without_its_command(real, name):
    data = data_of(real(name)[0])
    texts = [block["text"] for part in data["parts"].values() for block in part if "text" in block]
    texts += [text or "" for finding in data["findings"] for text in (finding["message"], finding["advice"])]
    texts += [text for warning in data["warnings"] for text in (warning["meaning"], warning["advice"])]
    texts += [tree["notes"] for tree in data["trees"]]
    texts += [columns["caption"] for tree in data["trees"] for columns in tree["column_sets"]]
    assert [text for text in texts if re.search(r"(?<!\S)--\w", re.sub(r"`graphlabel [^`]*`", "", text))] == []
