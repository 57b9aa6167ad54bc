"""The docs name what the product has."""

import re

import pytest

from tests.docs import generated
from tests.support import ROOT, run, shared
from trace_tools.model import labelmap
from trace_tools.model.warnings import KINDS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("name", generated.PAGES)
def test_output_and_warnings_are_those_of_the_product(name):
    text = (ROOT / name).read_text()
    assert generated.PAGES[name](text) == text, "run python -m tests.docs.generated"


def test_the_list_of_warnings_lacks_none():
    text = (ROOT / "docs/reference/warnings.md").read_text()
    assert [code for code in KINDS if f"| `{code}` |" not in text] == []


def test_every_field_of_the_label_map_is_defined():
    text = (ROOT / "docs/reference/label-map.md").read_text()
    public = [value for name, value in vars(labelmap).items() if not name.startswith("_")]
    structs = [value for value in public if hasattr(value, "__struct_fields__")]
    assert [field for struct in structs for field in struct.__struct_fields__ if f"`{field}`" not in text] == []
    assert (
        labelmap.loads(re.search(r"```json\n(.*?)```", text, re.DOTALL)[1].encode(), "the example")[0].name == "decode"
    )


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_page_can_be_reached_from_the_readme():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        if (page := waiting.pop().resolve()) not in reached:
            reached.add(page)
            waiting += [page.parent / link for link in re.findall(r"\]\((?!http)([^)#]+\.md)", page.read_text())]
    assert set(PAGES) - reached == set()


def test_the_files_that_the_recipes_name_exist():
    recipes = (ROOT / "docs/development.md").read_text().partition("## Recipes")[2].partition("\n## ")[0]
    paths = re.findall(r"`(\w+/[\w/.]*)`", recipes)
    assert paths and [path for path in paths if not (ROOT / "trace_tools" / path).exists()] == ["trace_tools/"]


def test_the_readme_quotes_the_real_trace_truly():
    quoted = re.search(r"--labels capture.json.gz\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    replay, capture = (shared(f"traces/tl_sglang_decode_{part}.json.gz") for part in ("replay", "capture"))
    output = run("summarize", replay, "--labels", capture, env={"COLUMNS": "100"}).stdout
    shown = [line.split() for line in output.splitlines()]
    assert [line for line in quoted.splitlines() if line != "…" and line.split() not in shown] == []


def test_the_roofline_guide_quotes_the_real_trace_truly():
    def cells(line):
        return re.sub(r"[│├└]", " ", line).split()

    _, *quoted = re.search(r"```text\n(.*?)```", (ROOT / "docs/guide/roofline.md").read_text(), re.DOTALL)[
        1
    ].splitlines()
    replay, capture = (shared(f"traces/tl_sglang_decode_{part}.json.gz") for part in ("replay", "capture"))
    output = run("summarize", replay, "--labels", capture, "--roofline", env={"COLUMNS": "140"}).stdout
    rows = list(map(cells, output.splitlines()))
    assert quoted and [line for line in quoted if cells(line) not in rows] == []


@pytest.mark.parametrize(
    ("page", "trace", "flags"),
    [("bare-traces.md", "traces/vllm_nv_a.json.gz", ["--repeats"]), ("ranks.md", "cases/dlrm_ranks", [])],
)
def test_a_guide_quotes_its_real_trace_truly(page, trace, flags):
    quoted = re.search(r"```text\n(.*?)```", (ROOT / "docs/guide" / page).read_text(), re.DOTALL)[1].splitlines()
    shown = run("summarize", shared(trace), *flags, env={"COLUMNS": "100"}).stdout.splitlines()
    assert quoted and [line for line in quoted if line != "…" and line not in shown] == []
