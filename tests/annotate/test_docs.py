"""The commands and queries in docs/guide/perfetto.md."""

import re
import shlex
import shutil

import graphlabel
from tests.annotate.outputs import annotated, seen
from tests.support import ROOT, rows_by_path, run

TEXT = (ROOT / "docs/guide/perfetto.md").read_text()
SAMPLE = ROOT / "samples/decode_step.json.gz"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", TEXT, re.DOTALL)


def test_the_queries_agree_with_the_summary(tmp_path):
    summary = graphlabel.summarize(SAMPLE)
    rows = rows_by_path(summary)
    for output, prefix in zip(annotated(SAMPLE, tmp_path), ("args.", "debug."), strict=True):
        ((labels, attention, replays),) = seen([output], *(sql.replace("debug.", prefix) for sql in blocks("sql")))
        own = {"/".join(path) or None: row["self_ns"] for path, row in rows.items() if row["self_events"]}
        assert {row["label"]: row["gpu_time"] for row in labels} == own
        below = sum(row["self_ns"] for path, row in rows.items() if "self_attn" in path)
        assert sum(row["gpu_time"] for row in attention) == below > 0
        count = sum(graph["replays"] for graph in summary.to_dict()["graphs"])
        assert sorted(row["replay"] for row in replays) == list(range(count)) != []


def test_the_examples_write_their_files(tmp_path, monkeypatch):
    (tmp_path / "samples").mkdir()
    shutil.copy(SAMPLE, tmp_path / "samples")
    monkeypatch.chdir(tmp_path)
    for command in blocks("console"):
        if "annotate" in command:
            assert run(*shlex.split(command)[1:]).returncode == 0
    for code in blocks("python"):
        exec(code, {})
    assert {path.name for path in tmp_path.glob("*.*")} == {
        "annotated.pftrace",
        "annotated.json.gz",
        "two_replays.pftrace",
    }
