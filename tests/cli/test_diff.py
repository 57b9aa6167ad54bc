import csv
import json

import pytest
from markdown_it import MarkdownIt

import graphlabel
from tests.analyse.made_up import HOSTILE, eager
from tests.support import ROOT, run


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    eager(tmp_path / "a.json", [[("m/attn", 100, "flash"), ("m/mlp", 100), ("log", 5)]] * 2)
    eager(tmp_path / "b.json", [[("m/attn", 125, "naive"), ("m/mlp", 100)]] * 3)
    return ["diff", "a.json", "b.json"]


def test_the_table_and_a_failed_check(pair):
    result = run(*pair, "--fail-above", "20%")
    assert result.returncode == 1
    assert result.stdout == (
        """\
Before: a.json (mean of 2 steps)
After: b.json (mean of 3 steps)

A step rose from 235 µs to 245 µs (+4.3%), because m/attn rose from 100 µs to
125 µs, though the wait for the CPU (launching work) fell from 30.0 µs to
20.0 µs.
Kernel time rose from 205 µs to 225 µs (+9.8%).

Elapsed time                             Before    After    Change  Verdict
(whole step)                             235 µs   245 µs     +4.3%   slower
├ m/attn                                 100 µs   125 µs  +25.0 µs
├ waiting for the CPU (launching work)  30.0 µs  20.0 µs  -10.0 µs
├ log                                   5.00 µs        0  -5.00 µs
└ everything else                        100 µs   100 µs         0

Kernel time per step.
Label      Before   After  Change  Noise  Verdict
(all)      205 µs  225 µs   +9.8%  ±0.0%   slower
├ m        200 µs  225 µs  +12.5%  ±0.0%   slower
│ ├ attn   100 µs  125 µs  +25.0%  ±0.1%   slower
│ └ mlp    100 µs  100 µs   +0.0%  ±0.1%     same
└ log     5.00 µs       -                 removed

Kernels that came, went or changed  Before   After  Change
m/attn
├ naive                                  -  125 µs    came
└ flash                             100 µs       -    went

Failed: 1 row is more than 20% slower.
- m/attn: 100 µs to 125 µs (+25.0% ±0.1%)
"""
    )


def test_exit_status(pair):
    assert run(*pair).returncode == run(*pair, "--fail-above", "30%").returncode == 0
    assert run(*pair, "--fail-above", "20%", "--top", 1, "--format", "json").returncode == 1
    assert run(*pair, "--fail-above", "5").returncode == run("diff", "a.json", "none.json").returncode == 2


def test_json_csv_and_standard_input(pair, tmp_path):
    result = json.loads(run("diff", "-", "b.json", "--format", "json", input=(tmp_path / "a.json").read_text()).stdout)
    assert result["labels"] == graphlabel.diff("a.json", "b.json").to_dict()["labels"]
    assert result["labels"][-1].items() >= {"before_ns": 5000, "after_ns": None, "verdict": "removed"}.items()
    assert result["before"] == {"file": "standard input", "unit": "step", "steps": 2}
    rows = list(csv.DictReader(run(*pair, "--format", "csv").stdout.splitlines()))
    assert [(row["path"], row["after_ns"], row["kernels_added"]) for row in rows[2::2]] == [
        ("m/attn", "125000", "1"),
        ("log", "", "0"),
    ]


def test_a_long_table_keeps_to_what_changed(tmp_path):
    a, b = ([[(f"m/l{n}", 100 + extra * (n == 41)) for n in range(80)]] for extra in (0, 50))
    shown = str(graphlabel.diff(eager(tmp_path / "a", a), eager(tmp_path / "b", b)))
    assert (
        "l41" in shown
        and "l40" not in shown
        and "79 more rows" in shown
        and "noise is assumed" in " ".join(shown.split())
    )


def test_markdown_keeps_labels_and_kernels_as_text(tmp_path):
    a = eager(tmp_path / "a", [[([name], 10) for name in HOSTILE]], simulated="No GPU ran")
    b = eager(tmp_path / "b", [[([name], 20, name) for name in HOSTILE]], profiler_steps=False)
    text = run("diff", a, b, "--all", "--fail-above", "5%", "--format", "markdown").stdout
    page = MarkdownIt().enable("table").render(text)
    assert page.count(">slower</td>") >= len(HOSTILE) and "<img" not in page and "\x1b" not in page
    assert "No GPU ran" in page and "unlike_steps" in page


def test_a_page_is_written_beside_the_table_and_replaced_only_by_force(pair, tmp_path):
    result = run(*pair, "-o", "d.html")
    assert "A step rose" in result.stdout and result.stderr == "Wrote d.html\n"
    first = (tmp_path / "d.html").read_text()
    assert first.startswith("<!doctype html>")
    for options in ({"output": "d.html"}, {"output": "a.json", "force": True}, {"force": True}):
        with pytest.raises(graphlabel.InputError):
            graphlabel.diff("a.json", "b.json", **options)
    graphlabel.diff("a.json", "a.json", output="d.html", force=True)
    assert (tmp_path / "d.html").read_text() != first


def test_a_range_around_one_trace_only_is_pointed_out(tmp_path):
    before = eager(tmp_path / "a.json", [[("attn", 50)]] * 3)
    after = eager(tmp_path / "b.json", [[("my replay/attn", 50, "other")]] * 3)
    assert "--hide 'my replay'" in " ".join(run("diff", before, after).stdout.split())
    assert "--hide" not in run("diff", before, after, "--hide", "my replay").stdout


def said(before, after):
    return " ".join(str(graphlabel.diff(before, after)).split())


def test_a_kernel_that_only_got_a_finer_label_did_not_go(tmp_path):
    before = eager(tmp_path / "a", [[("m", 50, "stays"), ("m", 5, "Memset (Device)"), ("m", 9, "old")]] * 2)
    after = eager(tmp_path / "b", [[("m/attn", 50, "stays"), ("m", 5, "Memset (Unknown)")]] * 2)
    assert said(before, after).partition("went or changed Before After Change ")[2] == "m └ old 9.00 µs - went"


def test_a_large_change_within_the_noise_is_not_shown_as_no_change(tmp_path):
    before, after = (eager(tmp_path / f"{most}", [[("x", us)] for us in (10, most)]) for most in (11, 400))
    assert graphlabel.diff(before, after).labels[1].verdict == "unclear"
    assert "unclear" in said(before, after) and "noise is assumed" not in said(before, after)


def test_a_whole_trace_is_not_passed_off_as_a_step(tmp_path):
    steps = [[("x", 10, name)] for name in "abc"]
    shown = said(eager(tmp_path / "a", steps, profiler_steps=False), eager(tmp_path / "b", steps))
    assert "A step" not in shown and "cannot be compared: one gives the whole trace and the other a step" in shown


def test_markdown_begins_with_the_outcome_and_keeps_to_what_changed(tmp_path):
    a, b = ([[(f"m/l{n}/op", 100 + extra * (n % 4 == 0)) for n in range(200)]] * 3 for extra in (0, 50))
    result = run(
        "diff", eager(tmp_path / "a", a), eager(tmp_path / "b", b), "--fail-above", "5%", "--format", "markdown"
    )
    lines = [line for line in result.stdout.splitlines() if line]
    assert result.returncode == 1 and lines[0].startswith("Failed") and len(lines) < 30
    assert "m/l0/op" in result.stdout and "m/l1/op" not in result.stdout


def test_a_check_that_cannot_tell_exits_with_3_in_every_format(tmp_path):
    sides = [eager(tmp_path / f"{most}", [[("x", us)] for us in (10, most)]) for most in (11, 400)]
    result = run("diff", *sides, "--fail-above", "5%", "--format", "json")
    assert (result.returncode, json.loads(result.stdout)["check"]["outcome"]) == (3, "unclear")
    result = run("diff", *sides, "--fail-above", "5%")
    assert result.returncode == 3 and "Could not tell" in result.stdout and "Passed" not in result.stdout


def test_the_guides_check_for_pytest_passes_and_can_fail(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    exec((ROOT / "docs/guide/compare.md").read_text().partition("```python\n")[2].partition("```")[0], names)
    names["test_the_graph_adds_no_kernel_time"]()
    with pytest.raises(AssertionError, match="Failed"):
        names["check_speed"](*(eager(tmp_path / str(us), [[("x", us)]] * 5) for us in (100, 120)))
