"""The same input and flags give the release's JSON and CSV, and files open in both directions."""

import csv
import json

import pytest

from tests.compatibility import probe
from tests.support import shared

#: Text for people, which no program should parse.
PROSE = {"findings", "message"}

B200 = "cases/b200/without_ids.json.gz --labels cases/b200/labels.json"
BORROWED = "traces/leimao_manual_graph.json.gz --labels traces/leimao_manual_eager.json.gz"
RANKS = "traces/hta_sampled_rank0.json.gz traces/hta_sampled_rank1.json.gz --jobs 1"
COMMANDS = [
    f"summarize {B200}",
    f"summarize {B200} --fold --per-replay --kernels --backward launch",
    f"summarize {B200} --by graph --flat --sort self --top 5",
    f"summarize {BORROWED} --per-step",
    f"summarize {BORROWED} --by op",
    f"summarize {RANKS} --per-step",
    "summarize cases/b200/mark_kernels.json.gz --depth 2",
    "summarize traces/leimao_manual_graph.json.gz --labels cases/rtx5080/labels.json --replays 3-5",
    "summarize traces/ag_hello_graph.pftrace --labels traces/ag_hello_eager.pftrace",
    "summarize traces/leimao_callables_partial.json.gz --modules --hide *fit*",
    "summarize traces/tl_h100_qwen.json.gz --by kernel",
    "summarize traces/vllm_nv_a.json.gz --per-step",
    "diff traces/leimao_manual_eager.json.gz traces/leimao_manual_graph.json.gz",
    "diff traces/hta_sampled_rank0.json.gz traces/hta_sampled_rank1.json.gz --fold --threshold 1%",
]


def arguments(text):
    return [str(shared(word)) if word.startswith(("traces/", "cases/")) else word for word in text.split()]


def differences(old, new, place=""):
    """Where `new` does not hold what `old` does. It may hold more fields, and more warnings."""
    if isinstance(old, dict) and isinstance(new, dict):
        if old.get("critical_unknown_ns"):
            # The release could not tell the critical path of a replay without a label map, even a serial one.
            old = {key: value for key, value in old.items() if not key.startswith("critical_")}
        for key in old.keys() - PROSE:
            if key not in new:
                yield f"{place}.{key} is gone"
            elif key == "warnings":
                kept = [warning for warning in new[key] if warning["code"] in {each["code"] for each in old[key]}]
                yield from differences(old[key], kept, f"{place}.{key}")
            else:
                yield from differences(old[key], new[key], f"{place}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif old != new:
        yield f"{place}: {str(old)[:200]} became {str(new)[:200]}"


def assert_same(old, new):
    assert sorted(differences(json.loads(old), json.loads(new)))[:10] == []


@pytest.fixture(scope="module")
def released_json(release):
    return dict(zip(COMMANDS, release("outputs", [arguments(f"{c} --format json") for c in COMMANDS]), strict=True))


@pytest.mark.parametrize("command", COMMANDS)
def test_json_keeps_its_fields_and_figures(released_json, command):
    assert_same(released_json[command], *probe.outputs([arguments(f"{command} --format json")]))


def test_csv_keeps_its_columns_in_their_places_and_folded_stacks_their_lines(release):
    lines = [arguments(f"summarize {B200} --format {name}") for name in ("csv", "folded")]
    (old_csv, old_stacks), (new_csv, new_stacks) = release("outputs", lines), probe.outputs(lines)
    old, new = (list(csv.reader(text.splitlines())) for text in (old_csv, new_csv))
    assert [row[: len(old[0])] for row in new] == old
    assert new_stacks == old_stacks


@pytest.mark.parametrize("writer", ["release", "checkout"])
def test_an_annotated_trace_gives_the_same_figures_whichever_version_wrote_it(release, tmp_path, writer):
    inputs = [B200, BORROWED, "cases/b200/mark_kernels.json.gz"]
    files = {
        tmp_path / f"{number}{ending}": text for number, text in enumerate(inputs) for ending in (".json", ".pftrace")
    }
    writing = [[*arguments(f"annotate {text}"), "-o", file] for file, text in files.items()]
    release("outputs", writing) if writer == "release" else probe.outputs(writing)
    reading = [["summarize", file, "--kernels", "--format", "json"] for file in files]
    for old, new in zip(release("outputs", reading), probe.outputs(reading), strict=True):
        assert_same(old, new)
