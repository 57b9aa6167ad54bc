"""The installed command: its table, its formats and its exit status."""

import contextlib
import csv
import html.parser
import json
import os
import pty
import re
import subprocess
import sys
import unicodedata
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

import graphlabel
from tests.analyse.made_up import HOSTILE, SPELT, eager, paper
from tests.support import COMMAND, run, shared

FORMATS = ["table", "json", "csv", "markdown", "folded"]


@pytest.fixture
def on_paper(tmp_path):
    trace, labels = paper(tmp_path)
    return ["summarize", trace, "--labels", labels]


@pytest.fixture
def hostile(tmp_path):
    return eager(tmp_path / "t.json", [[([name], 99 - n) for n, name in enumerate(HOSTILE)]])


@pytest.fixture(autouse=True)
def eighty_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def table(trace, **options):
    return str(graphlabel.summarize(trace, **options))


def test_the_table(on_paper):
    result = run(*on_paper)
    opening, findings, labels = result.stdout.partition("\nFindings\n")[0], *result.stdout.split("\n\n")[-2:]
    assert opening == (
        """\
paper.json
A step takes 550 µs: compute 52.5 µs (10%), communication 5.00 µs (1%), idle
492 µs (90%).
That is the mean of 2 steps: from 490 µs to 610 µs.
Idle: 488 µs waiting for the CPU (code that the trace does not show 417 µs and
launching work 66.5 µs).

Summed kernel time per step: 77.5 µs in 5 events, in which overlap counts twice.
Of that: gemm 53%, communication 32%, elementwise 15%.
Labelled: 100% of the time, and 100% of the replayed time from inside its graph.
"""
    )
    assert findings.startswith("Findings\n- ")
    # The means of steps 1 and 2, as the third lost a record.
    assert labels == (
        """\
Label (per step)     Time  Share      Bwd     Wall  Per call  Calls
(all)             77.5 µs   100%  3.50 µs  57.5 µs
├ run             69.5 µs  89.7%  3.50 µs  49.5 µs   69.5 µs      1
│ ├ layer         44.5 µs  57.4%  3.50 µs  34.5 µs   44.5 µs      1
│ │ ├ left        30.0 µs  38.7%        -  20.0 µs   30.0 µs      1
│ │ ├ in          11.0 µs  14.2%        -  11.0 µs   11.0 µs      1
│ │ └ out         3.50 µs   4.5%  3.50 µs  3.50 µs   3.50 µs      1
│ └ comm          25.0 µs  32.3%        -  15.0 µs   25.0 µs      1
└ opt             8.00 µs  10.3%        -  8.00 µs   8.00 µs      1
--by graph lists the graphs. 13% of the trace's kernel time is outside these
steps: --by step shows it.
"""
    )
    assert "g      3 (1 partial)  161 µs      53.5 µs   58.0 µs       #1" in run(*on_paper, "--by", "graph").stdout
    assert result.returncode == 0 and result.stderr.startswith("warning [partial_replay]: 1 replay")


def test_each_question_has_its_columns(on_paper):
    shown = run(*on_paper, "--per-step", "--per-replay", "--idle", "--critical").stdout
    assert [" ".join(line.split()[2:]) for line in shown.splitlines() if " comm " in line] == [
        "comm 25.0 µs 25.0 µs 30.0 µs 20.0 µs 30.0 µs #1",
        "comm 25.0 µs 25.0 µs 30.0 µs 20.0 µs 30.0 µs #0",
        "comm 50.0 µs 50.0 µs 10.0 µs 1.00 µs - 1.00 µs -",
        "comm 50.0 µs 30.0 µs 50.0 µs 10.0 µs - -",
    ]
    assert re.search(r"\ng +3 +5.00 µs +13.3 µs +3.00 µs +326 µs\n", shown)


def test_a_flat_list_ranks_by_self_time(on_paper):
    lines = [" ".join(line.split()[:4]) for line in run(*on_paper, "--flat", "--top", 2).stdout.splitlines()]
    first = lines.index("(all) 77.5 µs 100%") + 1
    assert lines[first : first + 2] == ["run/layer/left 30.0 µs 38.7%", "run/comm 25.0 µs 32.3%"]


def test_json_is_the_python_result_and_csv_has_its_rows(on_paper):
    expected = graphlabel.summarize(on_paper[1], labels=on_paper[3], per_step=True).to_dict()
    assert json.loads(run(*on_paper, "--per-step", "--format", "json").stdout) == expected
    rows = list(csv.DictReader(run(*on_paper, "--per-step", "--kernels", "--format", "csv").stdout.splitlines()))
    assert [(r["path"], int(r["busy_ns"]), int(r["per_step_max_ns"])) for r in rows if not r["kernel"]] == [
        ("/".join(row["path"]), row["busy_ns"], row["per_step"]["max_ns"]) for row in expected["labels"]
    ]
    assert sum(int(row["time_ns"]) for row in rows if row["kernel"]) == 178_000


@pytest.mark.parametrize(
    "options, line",
    [
        ([], "run;layer;left 70000"),
        (["--depth", 1], "run 161000"),
        (["--flat"], "(no label) 1000"),
        (["--kernels"], "(no label);Memset (Device) 1000"),
    ],
)
def test_folded_stacks_add_up_to_the_whole(on_paper, options, line):
    lines = run(*on_paper, *options, "--format", "folded").stdout.splitlines()
    assert line in lines and sum(int(line.rpartition(" ")[2]) for line in lines) == 178_000


def test_strict_and_bad_input(on_paper, hostile, tmp_path):
    strict = run(*on_paper, "--strict")
    assert strict.returncode == 1 and "(all)" in strict.stdout
    assert run("summarize", hostile, "--strict").returncode == 0
    for arguments in ([tmp_path / "missing.json"], [hostile, "--steps", "7"], ["-", hostile]):
        result = run("summarize", *arguments)
        assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)


def test_standard_input(hostile):
    assert run("summarize", "-", input=hostile.read_text()).stdout.startswith("standard input\n")


def test_without_labels_it_shows_graphs_kernels_and_the_remedy(on_paper):
    shown = table(on_paper[1], hide="*")
    assert re.search(r"├ gemm +102 µs +57.3% +6\n", shown) and "(graph id 2)" in shown and "graphlabel run" in shown


def test_ranges_around_an_unlabelled_graph_point_to_its_kernels():
    trace = shared("traces/vllm_nv_a.json.gz")
    assert "--kernels looks inside" in " ".join(table(trace, engine_steps=False).split())
    for shown in (table(trace, kernels=True), table(trace, by="kernel")):
        assert "Marlin" in shown and "--kernels looks" not in shown


def test_a_long_table_shows_its_largest_rows_and_says_what_is_left(tmp_path):
    trace = eager(tmp_path / "t", [[(f"model/layers.{n}/attn", 10 + n) for n in range(40)]])
    shown = table(trace)
    assert re.findall(r"layers.\d+|attn", shown) == ["layers.39", "attn", "layers.38", "layers.37", "layers.36"]
    assert re.search(r"… 36 more +990 µs", shown) and "--all shows 75 more rows, and --fold" in shown
    assert table(trace, all_rows=True).count("attn") == 40 and "layers.* ×40" in table(trace, fold=True)
    assert len(graphlabel.summarize(trace).labels) == 82


def test_a_flat_list_shortens_long_paths_but_keeps_them_apart(tmp_path):
    outer = "a range with a very long name indeed, as servers write"
    step = [([outer, "block", "mlp"], 9), ([outer, "x" * 40, "norm"], 8), ([outer, "y" * 40, "norm"], 7)]
    names = re.findall(r"^…/(\S+)", table(eager(tmp_path / "t", [step]), flat=True), re.MULTILINE)
    assert names == ["block/mlp", "x" * 40 + "/norm", "y" * 40 + "/norm"]


def test_long_wide_and_deep_names_fit_and_lose_nothing(tmp_path):
    long, wide, deep = "q" * 300, "注" * 90, [f"d{n}" for n in range(38)]
    lines = table(eager(tmp_path / "t", [[([long], 9), ([wide], 8), (deep, 7)]])).splitlines()
    assert max(sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) for line in lines) <= 80
    assert ("".join(lines).count("q"), "".join(lines).count("注")) == (300, 90)
    assert any(re.match(r"38: +└ d37 +7.00 µs", line) for line in lines)


def on_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    clean = {key: value for key, value in os.environ.items() if "COLOR" not in key}
    with subprocess.Popen([COMMAND, *arguments], stdout=theirs, env=clean | {"TERM": "xterm"} | env):
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):  # how Linux ends the output
            while more := screen.read(4096):
                shown += more
    return shown.decode().replace("\r\n", "\n")


def test_a_terminal_gets_the_same_text_in_colour_unless_no_color_is_set(hostile):
    arguments = ("summarize", hostile, "--kernels")
    coloured, plain = on_terminal(*arguments), on_terminal(*arguments, NO_COLOR="1")
    colour = re.compile(r"\x1b\[(\d+;)*3\d")
    assert colour.search(coloured) and not colour.search(plain)
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == run(*arguments).stdout


def test_an_encoding_without_the_trees_lines_is_no_crash(hostile):
    result = subprocess.run(
        [COMMAND, "summarize", hostile], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert result.returncode == 0 and b"=cmd()" in result.stdout


class Tables(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.rows, self.tags, self.in_cell = [], set(), False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, text):
        if self.in_cell:
            self.rows[-1][-1] += text


def parts(path):
    return [unquote(part) for part in path.split("/")]


def test_a_label_stays_text_and_stays_one_label(hostile):
    shown = {name: run("summarize", hostile, "--format", name).stdout for name in FORMATS}
    assert all(text.replace("\n", "").isprintable() for text in shown.values())
    assert [row["path"] for row in json.loads(shown["json"])["labels"][1:]] == [[name] for name in HOSTILE]
    assert [re.split(r"  +", line[2:])[0] for line in shown["table"].splitlines() if line[:1] in ("├", "└")] == SPELT

    cells = [row["path"] for row in csv.DictReader(shown["csv"].splitlines())][1:]
    assert cells[0] == "'=cmd()" and [parts(cell.removeprefix("'")) for cell in cells] == [[name] for name in SPELT]
    stacks = [line.rpartition(" ")[0].split(";") for line in shown["folded"].splitlines()]
    assert [list(map(unquote, stack)) for stack in stacks] == [[name] for name in SPELT]

    rendered = Tables(MarkdownIt().enable("table").render(shown["markdown"]))
    assert [parts(row[0]) for row in rendered.rows[2:]] == [[name] for name in SPELT]
    assert [row[1] for row in rendered.rows[2:]] == [f"{99 - n}.0 µs" for n in range(len(HOSTILE))]
    notebook = Tables(graphlabel.summarize(hostile)._repr_html_())
    assert [row[0] for row in notebook.rows[2:]] == SPELT
    assert not (rendered.tags | notebook.tags) & {"img", "script", "a", "em"}


def test_a_label_in_a_finding_stays_text_in_markdown(tmp_path):
    name = "<img src=x> *a* [b](c) `d`"
    trace = eager(tmp_path / "t", [[([name], 50, "ncclKernel"), ("other", 5)]])
    page = MarkdownIt().enable("table").render(run("summarize", trace, "--format", "markdown").stdout)
    assert "all of it in &lt;img src=x&gt; *a* [b](c) `d`." in page


@pytest.mark.parametrize("format_", FORMATS)
def test_a_simulated_trace_says_so(tmp_path, format_):
    result = run("summarize", eager(tmp_path / "t", [[("x", 5)]], simulated="No GPU ran"), "--format", format_)
    assert "No GPU ran" in (result.stderr if format_ in ("csv", "folded") else result.stdout)


def test_the_default_table_loads_nothing_that_it_does_not_use(hostile):
    code = "import sys, graphlabel_cli.main as m; m.main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", code, "summarize", hostile], capture_output=True, text=True)
    loaded = set(result.stdout.splitlines()[-1].split())
    assert "numpy" in loaded and not loaded & {"rich", "multiprocessing", "pandas", "dask", "torch"}
