"""`graphlabel.events` and `graphlabel events`."""

import csv
import re

import pandas
import pytest
from click.testing import CliRunner
from graphlabel_cli.main import main

import graphlabel
from tests.analyse.made_up import HOSTILE, SPELT, eager, paper
from tests.support import ROOT, real_traces, shared, write_trace
from trace_tools.model.paths import join

COLUMNS = [
    "rank",
    "device",
    "stream",
    "step",
    "graph",
    "replay",
    "start_ns",
    "time_ns",
    "wall_ns",
    "launch_ns",
    "kind",
    "name",
    "category",
    "bytes",
    "path",
    "evidence",
    "phase",
    "op",
    "shapes",
    "line",
]


def command(*arguments):
    return CliRunner().invoke(main, ["events", *map(str, arguments)], catch_exceptions=False)


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def test_rows_of_a_trace_on_paper(tmp_path):
    trace, labels = paper(tmp_path)
    events = graphlabel.events(trace, labels=labels)
    assert list(events.columns) == COLUMNS
    first, *_, memset = rows = records(events)
    replayed = [None, 0, 7, 1, "g", 0, 1_010_000, 10_000, 10_000, 1_000_000, "kernel", "gemm", "gemm", None]
    assert list(first.values()) == [*replayed, "run/layer/in", "id", "forward", "aten::mm", None, "model.py:1"]
    assert [rows[4][name] for name in ("graph", "replay", "path", "evidence", "op")] == [
        None,
        None,
        "opt",
        "range",
        "aten::add",
    ]
    assert [memset[name] for name in ("step", "kind", "category", "path", "evidence")] == [
        3,
        "memset",
        "copy",
        "",
        "none",
    ]
    assert events.start_ns.is_monotonic_increasing and len(events) == 14
    assert [warning["code"] for warning in events.attrs["warnings"]] == ["partial_replay"]


def test_options_choose_events_and_labels(tmp_path):
    trace, labels = paper(tmp_path)
    events = graphlabel.events(trace, labels=labels, steps=2, graph="g", hide="run", category="mine=add")
    assert list(events.path) == ["layer/in", "layer/left", "comm", "layer/out"]
    assert list(events.category)[-1] == "mine"


@pytest.mark.parametrize("real", real_traces())
def test_sums_are_those_of_the_summary(real):
    trace = shared(f"traces/{real['file']}")
    events, summary = graphlabel.events(trace), graphlabel.summarize(trace)
    assert (len(events), events.time_ns.sum(), events.wall_ns.sum()) == (
        real["events"],
        real["time_ns"],
        real["busy_ns"],
    )

    def sums(column):
        return events.groupby(column, observed=True).time_ns.sum().to_dict()

    assert sums("path") == {join(row.path): row.self_ns for row in summary.labels if row.self_events}
    assert sums("category") == {row.name: row.time_ns for row in summary.categories}
    assert sums("graph") == {row.name: row.time_ns for row in summary.graphs}
    assert events.evidence.value_counts().to_dict() == {name: n for name, n in summary.sources.items() if n}


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_file_in_many_pieces_has_the_rows_of_the_frame(tmp_path, monkeypatch, ending):
    for rank in (0, 1):
        eager(tmp_path / f"rank{rank}.json", [[(f"layer.{n}", 5 + rank) for n in range(5)]] * 2)
    traces, output = sorted(tmp_path.glob("*.json")), tmp_path / f"events.{ending}"
    whole = graphlabel.events(traces, jobs=1)
    assert whole.groupby("rank").time_ns.sum().to_dict() == {0: 50_000, 1: 60_000}
    monkeypatch.setattr("trace_tools.util.arrays.WINDOW", 3)
    assert command(*traces, "-o", output).exit_code == 0
    assert records(getattr(pandas, f"read_{ending}")(output)) == records(whole) == records(graphlabel.events(traces))


def test_text_stays_text(tmp_path):
    trace = eager(tmp_path / "t.json", [[("x", 5, name) for name in HOSTILE]])
    for ending in ("csv", "parquet"):
        command(trace, "-o", tmp_path / f"events.{ending}")
    with open(tmp_path / "events.csv", newline="", encoding="utf-8") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["'=cmd()", *SPELT[1:]]
    assert list(pandas.read_parquet(tmp_path / "events.parquet").name) == HOSTILE


def test_a_trace_without_gpu_events_has_the_columns(tmp_path):
    trace = write_trace(tmp_path / "t.json", [{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "ts": 1, "dur": 1}])
    assert graphlabel.events(trace).shape == (0, len(COLUMNS))
    command(trace, "-o", tmp_path / "events.parquet")
    assert list(pandas.read_parquet(tmp_path / "events.parquet").columns) == COLUMNS


def test_refusals_lose_nothing(tmp_path):
    trace, _ = paper(tmp_path)
    (old := tmp_path / "events.csv").write_text("mine")
    for arguments, words in (
        ((trace, "-o", tmp_path / "events.xlsx"), ".csv or .parquet"),
        ((trace, "-o", old), "--force"),
        ((tmp_path / "missing.json", "-o", old, "--force"), "missing.json"),
    ):
        result = command(*arguments)
        assert result.exit_code == 2 and words in result.stderr
    assert old.read_text() == "mine" and not list(tmp_path.glob(".*"))


def test_simulated_data_says_so(tmp_path):
    trace = ROOT / "samples/decode_step.json.gz"
    assert "no GPU ran" in command(trace, "-o", tmp_path / "events.csv").stderr
    assert "no GPU ran" in graphlabel.events(trace).attrs["simulated"]


def test_the_guides_answers_agree_in_pandas_and_duckdb(tmp_path, monkeypatch):
    import duckdb

    guide = (ROOT / "docs/guide/events.md").read_text()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    assert command(*re.search(r"graphlabel events (samples.*)", guide)[1].split()).exit_code == 0
    setup, *questions = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    queries = re.findall(r"```sql\n(.*?)```", guide, re.DOTALL)
    names = {}
    exec(setup, names)
    assert len(questions) == len(queries) == 5
    for question, query in zip(questions, queries, strict=True):
        exec(question, names)
        in_pandas, in_sql = names["answer"].reset_index().values.tolist(), duckdb.sql(query).fetchall()
        assert in_sql and in_pandas == [pytest.approx(list(row)) for row in in_sql]
    assert [name for name in COLUMNS if f"`{name}`" not in guide] == []
