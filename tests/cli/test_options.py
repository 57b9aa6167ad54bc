"""The one declaration of the options against the functions, the commands and the docs; and no option is ignored."""

import inspect
import itertools
import re

import pytest
from click.testing import CliRunner
from graphlabel_cli.main import main

import graphlabel
from tests.analyse.made_up import eager, engine, paper
from tests.support import ROOT, shared
from trace_tools.api.options import BY_KEYWORD
from trace_tools.render.formats import OUTPUT_FORMATS

PAGES = ("reference/summarize.md", "reference/diff.md", "guide/compare.md", "guide/ranks.md")
DOCS = "".join((ROOT / "docs" / name).read_text() for name in PAGES)


def output(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout + result.stderr


@pytest.mark.parametrize("command", ["summarize", "diff", "report", "events"])
def test_a_function_has_the_declared_keywords_and_defaults(command):
    parameters = inspect.signature(getattr(graphlabel, command)).parameters
    own = {"trace", "traces", "before", "after", "output", "force", "progress"}
    declared = {name: option.default for name, option in BY_KEYWORD.items() if command in option.commands}
    assert {name: parameter.default for name, parameter in parameters.items() if name not in own} == declared


def test_help_groups_options_by_question_and_the_docs_have_each():
    shown = output("summarize", "--help")
    assert re.search(r"Where is the GPU idle\?\n +--idle ", shown) and max(map(len, shown.splitlines())) <= 80
    flags = re.findall(r"--[a-z-]+[a-z]", shown + output("diff", "--help"))
    assert {flag for flag in flags if flag not in DOCS} <= {"--help", "--output"}


def test_the_docs_define_every_field(tmp_path):
    def keys(value):
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return set(value if isinstance(value, dict) else ()).union(*map(keys, items))

    trace, labels = paper(tmp_path)
    other = eager(tmp_path / "other", [[(f"n.{n}", 10 + 900 * (n == 0)) for n in range(3)]], simulated="Made up")
    served = engine(tmp_path / "served", [(0, 4, [100])] * 3)
    options = dict.fromkeys(["fold", "kernels", "per_step", "per_replay", "roofline"], True)
    results = (
        graphlabel.summarize([trace, other], labels=labels, jobs=1, **options),
        graphlabel.summarize(shared("traces/tl_sglang_decode_replay.json.gz"), auto=True),
        graphlabel.diff(trace, other, roofline=True),
        graphlabel.diff(served, served, engine_steps=True),
    )
    assert {key for result in results for key in keys(result.to_dict()) if f"`{key}`" not in DOCS} == set()


VIEWS = [
    "--kernels",
    "--per-step",
    "--per-replay",
    "--idle",
    "--critical",
    "--roofline",
    "--flat",
    "--by=graph",
    "--depth=2",
]
#: Data formats always have the figures of these.
ALWAYS_THERE = {"json": ("--idle", "--critical"), "csv": ("--idle", "--critical")}


@pytest.mark.parametrize("format_", OUTPUT_FORMATS)
def test_no_view_is_ignored_beside_another(tmp_path, format_):
    trace, labels = paper(tmp_path)
    command = ("summarize", trace, "--labels", labels, "--format", format_)
    alone = {flag: output(*command, flag) for flag in VIEWS}
    ignored = []
    for pair in itertools.combinations(VIEWS, 2):
        both = output(*command, *pair)
        ignored += [(flag, other) for flag, other in (pair, pair[::-1]) if both == alone[other]]
    assert [pair for pair in ignored if pair[0] not in ALWAYS_THERE.get(format_, ())] == []


@pytest.mark.parametrize("flag", ["--repeats", "--fold"])
def test_a_flag_that_finds_nothing_to_do_says_so(tmp_path, flag):
    trace = eager(tmp_path / "t", [[("x", 5)]])
    assert f"{flag} found no" in output("summarize", trace, "--no-auto", flag)
    assert f"{flag} found no" in output("diff", trace, trace, "--no-auto", flag)


def test_auto_is_on_for_people_and_off_for_programs(tmp_path):
    trace = eager(tmp_path / "t", [[(f"layers.{n}", 9) for n in range(3)]])

    def folds(*arguments):
        return "layers.1" not in output(*arguments).partition('"steps"')[0]  # The CPU's paths are never folded.

    assert [name for name in OUTPUT_FORMATS if folds("summarize", trace, "--format", name)] == ["table", "markdown"]
    assert folds("summarize", trace, "--format", "json", "--auto") and not folds("summarize", trace, "--no-auto")
    assert folds("diff", trace, trace) and not folds("diff", trace, trace, "--fail-above", "5%")
    assert "layers.1" in output("summarize", trace, "--match", "layers.1")
    assert graphlabel.summarize(trace).applied == () and graphlabel.summarize(trace, auto=True).applied == ("fold",)
