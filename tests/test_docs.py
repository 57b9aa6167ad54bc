"""The docs name what the product has."""

import re

import pytest

from tests.support import ROOT
from trace_tools.model import labelmap
from trace_tools.model.warnings import KINDS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_every_warning_is_listed_with_what_it_counts():
    rows = re.findall(r"^\| `(\w+)` \| ([\w ]+) \|", (ROOT / "docs/reference/warnings.md").read_text(), re.MULTILINE)
    assert dict(rows) == {code: f"{unit}s" for code, (unit, _) in KINDS.items()}


def test_every_field_of_the_label_map_is_defined():
    text = (ROOT / "docs/reference/formats.md").read_text()
    structs = (labelmap.Graph, labelmap.Scope, labelmap.Node, labelmap.Pin)
    assert [field for struct in structs for field in struct.__struct_fields__ if f"`{field}`" not in text] == []
    assert (
        labelmap.loads(re.search(r"```json\n(.*?)```", text, re.DOTALL)[1].encode(), "the example")[0].name == "decode"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
