"""`graphlabel memory` on label maps and traces that are written here, and on real traces."""

import csv
import gzip
import json
import re

import pytest

import graphlabel
from tests.support import ROOT, cpu, graph, run, shared, write_map, write_trace

MIB = 1 << 20


def recorded(order, name, owners, *, pool=1, reserved, in_use=None, all_pools=None, device=0):
    """A graph of a label map. `owners` gives a path's own allocated, peak, kept and grew, in MiB."""
    index, rows = {(): 0}, [["", None]]
    for label, figures in owners.items():
        path = tuple(label.split("/"))
        for depth in range(1, len(path) + 1):
            if path[:depth] not in index:
                index[path[:depth]] = len(rows)
                rows.append([path[depth - 1], index[path[: depth - 1]]])
        rows[index[path]] += [figure * MIB for figure in figures]
    peak = sum(figures[1] for figures in owners.values())
    memory = {
        "order": order,
        "device": device,
        "pool": [0, pool],
        "stream": 7,
        "allocations": len(owners),
        "pool_reserved": reserved * MIB,
        "pool_peak": (in_use or peak) * MIB,
        "prompt_peak": peak * MIB,
        "all_pools_reserved": (all_pools or reserved) * MIB,
        "peak_owner": len(rows) - 1,
        "owners": rows,
    }
    return graph(f"key{order}", [("kernel", "")], name=name, memory=memory)


@pytest.fixture
def engine(tmp_path):
    """Fifty batch sizes, largest first, of three pieces each. Only the first size grows the pool."""
    graphs = []
    for size in range(50, 0, -1):
        for piece in range(3):
            owners = {
                f"model/layers.{piece}/attn": (size, 0, 0, 0),
                f"model/layers.{piece}/mlp": (4 * size, (2 + piece % 2) * size, size, 50 * (size == 50)),
            }
            graphs.append(recorded(len(graphs), f"graph{len(graphs)} (batch {size})", owners, reserved=150))
    return write_map(tmp_path / "labels.json", *reversed(graphs))


def figures(labels):
    return {
        "/".join(row.path): tuple(
            size // MIB for size in (row.allocated_bytes, row.peak_bytes, row.kept_bytes, row.grew_bytes)
        )
        for row in labels
    }


def test_an_engines_pieces_add_up_to_a_batch_size(engine):
    result = graphlabel.memory(engine, fold=True)
    assert [each.name for each in result.graphs[:4]] == [f"graph{n} (batch {50 - n // 3})" for n in range(4)]
    assert [(each.name, each.graphs) for each in result.batches[:2]] == [
        ("batch 50", (0, 1, 2)),
        ("batch 49", (3, 4, 5)),
    ]
    assert figures(result.batches[0].labels) == {
        **dict.fromkeys(["", "model", "model/layers.*"], (750, 150, 50, 150)),
        "model/layers.*/mlp": (600, 150, 50, 150),
        "model/layers.*/attn": (150, 0, 0, 0),
    }
    assert result.batches[0].peak_path == ("model", "layers.1", "mlp")
    assert result.findings == ()


def test_fifty_batch_sizes_fit_one_screen(engine):
    screen = run("memory", engine, env={"COLUMNS": "100"}).stdout
    assert screen.startswith("150 graphs reserve 150 MiB in 1 pool.")
    assert len(screen.splitlines()) <= 30 and screen.count("(all)") == 1
    assert re.search(r"^batch 50 \(3 graphs\) +150 MiB +150 MiB +50.0 MiB +750 MiB$", screen, re.MULTILINE)
    assert re.search(r"^… 43 more +- +≤ 129 MiB$", screen, re.MULTILINE)
    assert "layers.* ×3" in screen
    chosen = run("memory", engine, "--graph", "batch 8").stdout
    assert "batch 8 (3 graphs): 24.0 MiB at the peak" in chosen and chosen.count("(all)") == 1
    assert run("memory", engine, "--all").stdout.count("(all)") == 50


def test_options_choose_rows_and_change_no_figure(engine):
    def rows(**options):
        return figures(graphlabel.memory(engine, graph="graph0 *", **options).graphs[0].labels)

    whole = rows()
    assert list(whole) == ["", "model", "model/layers.0", "model/layers.0/mlp", "model/layers.0/attn"]
    assert list(rows(sort="name"))[3:] == ["model/layers.0/attn", "model/layers.0/mlp"]
    for options, count in (({"depth": 1}, 2), ({"top": 1}, 4), ({"match": "attn"}, 4)):
        assert len(rows(**options)) == count and rows(**options).items() <= whole.items()
    assert list(rows(hide="layers.*")) == ["", "model", "model/mlp", "model/attn"]
    assert graphlabel.memory(engine, graph="graph0 *").pools == graphlabel.memory(engine).pools


def test_every_format_has_the_same_figures_and_keeps_text_as_text(tmp_path):
    file = write_map(tmp_path / "labels.json", recorded(0, "=graph", {"=a;b|c": (5, 4, 3, 20)}, reserved=20))

    def output(name):
        done = run("memory", file, "--format", name)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    as_json = json.loads(output("json"))
    assert as_json == graphlabel.memory(file).to_dict()
    assert (as_json["format"], as_json["version"], "eager" in as_json) == ("graphlabel.memory", 1, False)
    row = [*csv.DictReader(output("csv").splitlines())][1]
    assert (row["graph"], row["path"], row["peak_bytes"]) == ("'=graph", "'=a;b|c", str(4 * MIB))
    assert output("folded") == f"=graph;=a%3Bb|c {4 * MIB}\n"
    assert "| 4.00 MiB | 100% | 3.00 MiB | 20.0 MiB | 5.00 MiB |" in output("markdown")
    assert graphlabel.memory(file).to_pandas()["kept_bytes"].tolist() == [3 * MIB] * 2


def test_pools_that_never_existed_side_by_side_are_not_said_to_waste_memory(tmp_path):
    def result(all_pools):
        first = recorded(0, "a", {"x": (100, 100, 0, 100)}, reserved=100)
        second = recorded(1, "b", {"x": (80, 80, 0, 80)}, pool=2, reserved=80, all_pools=all_pools)
        return graphlabel.memory(write_map(tmp_path / "labels.json", first, second))

    assert [(each.code, each.bytes) for each in result(180).findings] == [("separate_pools", 80 * MIB)]
    assert (result(80).findings, result(80).reserved_bytes) == ((), 100 * MIB)
    assert "at most 100 MiB was held at once" in repr(result(80))


@pytest.mark.parametrize(
    ("small", "large", "found"), [(7, 20, False), (8, 20, True), (20, 400, False), (22, 400, True)]
)
def test_a_finding_needs_eight_mib_and_a_twentieth_of_the_total(tmp_path, small, large, found):
    first = recorded(0, "a", {"x": (large, large, 0, large)}, reserved=large)
    second = recorded(1, "b", {"x": (small, small, 0, small)}, pool=2, reserved=small, all_pools=small + large)
    assert bool(graphlabel.memory(write_map(tmp_path / "labels.json", first, second)).findings) == found


def test_pools_on_two_devices_cannot_be_shared(tmp_path):
    graphs = [recorded(n, "a", {"x": (80, 80, 0, 80)}, reserved=80, all_pools=80 + 80 * n, device=n) for n in (0, 1)]
    file = write_map(tmp_path / "labels.json", *graphs)
    assert graphlabel.memory(file).findings == ()
    assert [pool.device for pool in graphlabel.memory(file, device=1).pools] == [1]


def memory_event(ts, address, size, allocated, reserved=1000, device=0, tid=1):
    args = {"Device Type": int(device >= 0), "Device Id": device, "Addr": address, "Bytes": size}
    args |= {"Total Allocated": allocated, "Total Reserved": reserved}
    return {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "pid": 100, "tid": tid, "ts": ts, "args": args}


EAGER = [
    cpu("attention", 100, 50),
    cpu("mlp", 200, 50),
    memory_event(110, 1, 40, 540),  # 500 are older than the trace.
    memory_event(120, 9, -100, 440),  # Of those, 100 are freed.
    memory_event(130, 2, 300, 740, 1200),
    memory_event(140, 2, -300, 440, 1200),
    memory_event(210, 2, 300, 740, 1200),  # The same peak again, at the same address.
    memory_event(220, 1, -40, 700, 1200),
    memory_event(230, 5, 64, 64, device=1),
    memory_event(240, 6, 9000, 9000, 0, device=-1),
]


def test_an_eager_trace_worked_by_hand(tmp_path):
    result = graphlabel.memory(write_trace(tmp_path / "trace.json", EAGER[::-1]))
    eager = result.eager
    assert (eager.device, eager.peak_bytes, eager.before_bytes, eager.reserved_bytes) == (0, 740, 400, 1200)
    assert [
        (row.path, row.allocated_bytes, row.peak_bytes, row.kept_bytes, row.grew_bytes) for row in eager.labels
    ] == [
        ((), 640, 340, 300, 200),
        (("attention",), 340, 340, 0, 200),
        (("mlp",), 300, 0, 300, 0),
    ]
    assert (eager.peak_path, result.warnings) == (("attention",), ())
    assert graphlabel.memory(tmp_path / "trace.json", device=1).eager.peak_bytes == 64


def test_a_trace_whose_peak_is_at_its_start(tmp_path):
    events = [memory_event(110, 9, -100, 400), memory_event(120, 1, 40, 440)]
    eager = graphlabel.memory(write_trace(tmp_path / "trace.json", events)).eager
    assert (eager.peak_bytes, eager.before_bytes, eager.labels[0].peak_bytes) == (500, 500, 0)


def test_missing_events_get_a_warning(tmp_path):
    file = write_trace(tmp_path / "trace.json", [event for event in EAGER if event["ts"] != 120])
    assert [(each.code, each.count) for each in graphlabel.memory(file).warnings] == [("memory_events_missing", 1)]
    assert run("memory", file, "--strict").returncode == 1


@pytest.mark.parametrize(
    "name",
    [
        "traces/ddp_resnet18.json.gz",  # It has events of the CPU only.
        "traces/leimao_manual_eager.json.gz",
        "traces/tl_h100_qwen.json.gz",
        "traces/tl_vllm_piecewise_capture.json.gz",
    ],
)
def test_real_traces_against_their_own_running_total(name):
    events = json.loads(gzip.decompress(shared(name).read_bytes()))["traceEvents"]
    result = graphlabel.memory(shared(name), modules=True)
    eager = result.eager
    own = [event["args"] for event in sorted(events, key=lambda e: e.get("ts", 0)) if event["name"] == "[memory]"]
    own = [args for args in own if args["Device Id"] == eager.device]
    peak, live = max(args["Total Allocated"] for args in own), {}
    for args in own[: [args["Total Allocated"] for args in own].index(peak) + 1]:
        live[args["Addr"]] = max(args["Bytes"], 0)
    assert (eager.peak_bytes, eager.labels[0].peak_bytes) == (peak, sum(live.values()))
    assert eager.before_bytes == peak - sum(live.values())
    assert eager.labels[0].allocated_bytes == sum(max(args["Bytes"], 0) for args in own)
    assert sum(row.peak_bytes for row in eager.labels if len(row.path) == 1) == eager.labels[0].peak_bytes
    assert result.warnings == ()


def test_a_file_with_no_memory_says_how_to_record_it(tmp_path):
    without_addresses = memory_event(110, 1, 40, 540) | {"args": {"Device Type": 1, "Device Id": 0, "Bytes": 40}}
    files = {
        write_map(tmp_path / "labels.json", graph("plain", [("kernel", "a")])): "memory=True",
        ROOT / "samples/decode_step.json.gz": "profile_memory=True",
        write_trace(tmp_path / "old.json", [without_addresses]): "torch 1.10",
    }
    for file, remedy in files.items():
        with pytest.raises(graphlabel.InputError, match=f"{re.escape(file.name)}.*{remedy}"):
            graphlabel.memory(file)


@pytest.mark.parametrize(
    "damage", [{"peak_owner": 9}, {"owners": []}, {"owners": [["", 0]]}, {"owners": [["", None, -1]]}, {"pool": "a"}]
)
def test_a_damaged_record_is_refused(tmp_path, damage):
    damaged = recorded(0, "a", {"x": (1, 1, 1, 2)}, reserved=2)
    damaged["memory"] |= damage
    with pytest.raises(graphlabel.InputError, match="bad label map"):
        graphlabel.memory(write_map(tmp_path / "labels.json", damaged))


def test_the_frozen_map_of_the_sample_opens_and_gives_the_guides_screen():
    frozen = ROOT / "tests/frozen/labels-v1-memory.json"
    # With 8192 rows of floats, `up` and `act` each give 128 MiB, while the layer's input of 32 MiB is still alive.
    assert graphlabel.memory(frozen).graphs[2].labels[0].peak_bytes == 288 * MIB
    assert run("memory", frozen, env={"COLUMNS": "100"}).stdout in (ROOT / "docs/guide/memory.md").read_text()


def test_the_reference_defines_every_field_and_flag(engine, tmp_path):
    def keys(value):
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return {*(value if isinstance(value, dict) else ()), *(key for item in items for key in keys(item))}

    results = (graphlabel.memory(file).to_dict() for file in (engine, write_trace(tmp_path / "trace.json", EAGER)))
    names = keys(list(results)) | set(re.findall(r"--[a-z-]+", run("memory", "--help").stdout)) - {"--help"}
    text = (ROOT / "docs/reference/memory.md").read_text()
    assert [name for name in names if f"`{name}" not in text] == []
