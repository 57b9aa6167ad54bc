"""Made-up Nsight Systems exports: the joins, and every way in which such a file can be unusable."""

import gzip
import os
import random
import sqlite3

import pytest

import graphlabel
from tests.read.nsight_exports import Rows
from tests.read.test_nsight_real import own_figures, traces
from tests.support import cpu, gpu, graph, launch, rows_by_path, warning_counts, write_map, write_trace
from trace_tools.model import labelmap, markers
from trace_tools.model.trace import Role

ROUNDS = int(os.environ.get("GRAPHLABEL_TEST_ROUNDS", 60))
MANGLED = "_Z4fillILi4EfEvPT0_"
BY_NSIGHT, BY_PYTORCH = "void fill<(int)4, float>(T2 *)", "void fill<4, float>(float*)"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.sqlite"


def times(path, **options):
    return {"/".join(label): time for label, (_, time) in own_figures(graphlabel.summarize(path, **options)).items()}


def replay(rows, correlation, start, executable=2):
    rows.call(correlation, start, "cudaGraphLaunch_v10000")
    rows.kernel("gemm", correlation, start + 10, 10, node=(executable, 0))
    rows.kernel(BY_NSIGHT, correlation, start + 20, 3, node=(executable, 1), mangled=MANGLED)


def one_kernel(path):
    with Rows(path) as rows:
        rows.range("a", 0, 10)
        rows.launched("k", 1, 2, 7)
    return path


def test_an_odd_text_does_not_move_its_neighbours_names(path):
    names = ["", "first", None, "a,b", "end\x03of text", "", "registered", "last"]
    with Rows(path) as rows:
        for number, name in enumerate(names, 1):
            rows.range(name, 100 * number, 100 * number + 50, registered=name == "registered")
            rows.launched("k", number, 100 * number + 10, number)
    assert times(path) == {"": 1 + 3 + 6, "first": 2, "a,b": 4, "end of text": 5, "registered": 7, "last": 8}


def test_a_clone_leads_back_to_the_capture_and_the_launch_adds_its_ranges(path):
    with Rows(path) as rows:
        for number, (name, start) in enumerate([("attn", -900), ("mlp", -800)]):
            rows.range(name, start, start + 50)
            rows.node((1, number), start + 10)
            rows.node((3, number), -500, original=(1, number))
            rows.node((4, number), -300, original=(3, number))
        rows.range("clone", -600, -400)
        rows.range("instantiate", -350, -250)
        rows.range("decode", 100, 200)
        replay(rows, 1, 110, executable=4)
    assert times(path) == {"decode/attn": 10, "decode/mlp": 3}


def test_a_node_whose_capture_is_lost_does_not_get_the_instantiations_ranges(path):
    with Rows(path) as rows:
        rows.range("instantiate", 10, 50)
        rows.node((2, 0), 20)
        rows.node((2, 1), 21, original=(1, 1))
        replay(rows, 1, 110)
    assert times(path) == {"": 13}


def test_processes_are_ranks_whose_ids_never_mix(path):
    with Rows(path) as rows:
        for rows.pid, rows.device, name in [(300, 0, "first"), (200, 1, "second")]:
            rows.domain(1, "cuBLAS" if name == "first" else "mine")
            rows.range("in domain 1", 100, 200, domain=1)
            rows.range(name, 0, 50)
            for number in range(2):
                rows.node((1, number), 10)
                rows.node((2, number), 60, original=(1, number))
            replay(rows, 1, 110)
        rows.pid = 400  # without GPU work
        rows.range("frontend", 0, 500)
        rows.call(1, 100, "cuInit")
    summary = graphlabel.summarize(path)
    assert times(path) == {"first": 13, "in domain 1/second": 13}
    assert [rank.rank for rank in summary.ranks.files] == [0, 1]
    assert [trace.lanes[0].device for trace in traces(path)] == [0, 1]
    assert not summary.warnings


def test_each_rank_may_have_an_export_of_its_own(tmp_path):
    for name, rank in [("a", 5), ("b", 4)]:
        with Rows(one_kernel(tmp_path / f"{name}.sqlite")) as rows:
            rows.add("META_DATA_CAPTURE", name="PROCESS_0:ENVIRONMENT_VARIABLE", value=f'RANK="{rank}"')
    assert [(r.rank, os.path.basename(r.file)) for r in graphlabel.summarize(tmp_path).ranks.files] == [
        (4, "b.sqlite"),
        (5, "a.sqlite"),
    ]


def test_libraries_domains_stay_out_unless_asked_for(path):
    with Rows(path) as rows:
        rows.range("step", 0, 100)
        for number, (domain, name) in enumerate([("cuBLAS", "sgemm"), (None, "ncclAllReduce"), ("mine", "own")], 1):
            if domain:
                rows.domain(number, domain)
            rows.range(name, 20 * number, 20 * number + 10, domain=number, registered=True)
            rows.launched("k", number, 20 * number + 2, number)
    assert times(path) == {"step": 3, "step/own": 3}
    assert times(path, nvtx_domains=["NCCL"]) == {"step": 1, "step/ncclAllReduce": 2, "step/own": 3}
    assert times(path, nvtx_domains=["*"]) == {"step/sgemm": 1, "step/ncclAllReduce": 2, "step/own": 3}


def test_kernels_of_autograds_thread_get_the_ranges_around_backward(path):
    with Rows(path) as rows:
        rows.range("forward", 0, 50)
        rows.launched("k", 1, 10, 1)
        rows.range("backward", 100, 200)
        rows.tid = 101
        rows.name_thread("pt_autograd_0")
        rows.launched("k", 2, 110, 2)
        rows.launched("k", 3, 150, 4)
        rows.tid = 102
        rows.name_thread("pt_data_pin")
        rows.launched("k", 4, 160, 8)
    assert times(path) == {"forward": 1, "backward": 6, "": 8}
    assert rows_by_path(graphlabel.summarize(path))["backward",]["backward_ns"] == 6


def the_map(**fields):
    return graph("g", [("gemm", "model/attn"), (BY_PYTORCH, "model/mlp", {"raw_name": MANGLED})], **fields)


def test_the_label_map_and_markers_inside_a_recording(path, tmp_path):
    graphs = labelmap.loads(write_map(tmp_path / "m.json", the_map()).read_bytes(), "m")
    with Rows(path) as rows:
        rows.domain(1, "graphlabel")
        for step in range(2):
            at = 100 * step
            for mark in markers.map_marks(labelmap.pack(graphs), 40):
                rows.mark(mark, at, domain=1)
            rows.range("50% of a/b?", at + 1, at + 50, domain=1, registered=True)
            rows.range("graphlabel.label:50%25 of a/b%3F, op_id = 3", at + 2, at + 49)  # under emit_nvtx
            rows.range(markers.replay_marker("g"), at + 5, at + 20, domain=1, registered=True)
            replay(rows, step + 1, at + 10)
    summary = graphlabel.summarize(path)
    assert own_figures(summary) == {("50% of a/b?", "model", "attn"): (2, 20), ("50% of a/b?", "model", "mlp"): (2, 6)}
    assert not summary.warnings


@pytest.mark.parametrize(("exec_ids", "source"), [([2], "id"), ([], "structure")])
def test_a_label_map_from_a_file(path, tmp_path, exec_ids, source):
    with Rows(path) as rows:
        replay(rows, 1, 10)
    labels = write_map(tmp_path / "m.json", the_map(exec_ids=exec_ids))
    assert times(path, labels=labels) == {"model/attn": 10, "model/mlp": 3}
    assert graphlabel.summarize(path, labels=labels).sources[source] == 2


def test_a_nsight_trace_and_a_pytorch_trace_of_one_program_compare(path, tmp_path):
    events = []
    with Rows(path) as rows:
        for step in range(1, 7):
            rows.range("step", 100_000 * step, 100_000 * step + 50_000)
            rows.call(step, 100_000 * step + 10_000, duration=2000)
            rows.kernel(BY_NSIGHT, step, 100_000 * step + 20_000, 8000, mangled=MANGLED)
            events += [cpu("step", 100 * step, 50), launch(step, 100 * step + 10)]
            events += [gpu(BY_PYTORCH, step, 100 * step + 20, 4)]
    compared = graphlabel.diff(write_trace(tmp_path / "t.json", events), path, step_label="step", by="kernel")
    rows = {tuple(row["path"]): (row["before_ns"], row["after_ns"]) for row in compared.to_dict()["labels"]}
    assert len(rows) > 1
    assert set(rows.values()) == {(4000, 8000)}


def test_the_oldest_schema_and_missing_tables(path):
    with Rows(path) as rows:
        rows.db.execute("create table CUPTI_ACTIVITY_KIND_KERNEL (start, end, shortName)")
        rows.db.execute("insert into CUPTI_ACTIVITY_KIND_KERNEL values (-50, -10, ?)", [rows.string("k")])
    assert times(path) == {"": 40}
    assert [signature.name for signature in traces(path)[0].signatures] == ["k"]


def test_a_row_without_an_end_is_left_out_but_an_open_range_lasts(path):
    with Rows(path) as rows:
        rows.range("open", 1, None)
        rows.launched("k", 1, 10, 5)
        rows.launched("k", 2, 20, 5)
        rows.db.execute("update CUPTI_ACTIVITY_KIND_KERNEL set end = null where correlationId = 1")
    assert times(path) == {"open": 5}
    assert warning_counts(graphlabel.summarize(path)) == {"unreadable_event": 1}


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_the_content_decides_and_nothing_is_written(tmp_path, journal):
    with Rows(one_kernel(tmp_path / "t.sqlite")) as rows:
        rows.db.execute(f"pragma journal_mode = {journal}")
    odd = (tmp_path / "t.sqlite").rename(tmp_path / "what? 50%#.json")
    (tmp_path / "packed").write_bytes(gzip.compress(odd.read_bytes()))
    before = {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in tmp_path.iterdir()}
    assert times(odd) == times(tmp_path / "packed") == {"a": 7}
    assert {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in tmp_path.iterdir()} == before


def refusal(path):
    with pytest.raises(graphlabel.InputError, match=path.name) as raised:
        graphlabel.summarize(path)
    return str(raised.value)


def test_a_foreign_database(path):
    sqlite3.connect(path, isolation_level=None).execute("create table orders (id)").connection.close()
    assert "no export of Nsight Systems" in refusal(path)


@pytest.mark.parametrize("damage", [lambda data: data[:5000], lambda data: data[:4096] + b"\xff" * len(data)])
def test_a_damaged_database(path, damage):
    path.write_bytes(damage(one_kernel(path).read_bytes()))
    assert "damaged" in refusal(path)


def test_text_in_place_of_a_time(path):
    with Rows(one_kernel(path)) as rows:
        rows.db.execute("update CUPTI_ACTIVITY_KIND_KERNEL set start = 'soon'")
    assert "no integer" in refusal(path)


def test_a_locked_database(path):
    with Rows(one_kernel(path)) as rows:
        rows.db.execute("begin exclusive")
        assert "locked" in refusal(path)


def test_a_report_without_nsys_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "run.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report 1.\n\0")
    assert f"nsys export --type sqlite {tmp_path}/run.nsys-rep" in refusal(tmp_path / "run.nsys-rep")


@pytest.mark.parametrize(
    ("text", "label", "op"),
    [
        ("aten::mm, seq = 3, op_id = 9, sizes = [[2, 4], [4, 3]], input_op_ids = [(1,0), (0,-1)]", "", "aten::mm"),
        ("aten::mm, seq = 3, sizes = [[2, 4], [4, 3]]", "", "aten::mm"),
        ("aten::mm, sizes = [[2, 4], [4, 3]]", "", "aten::mm"),
        ("_C::rms_norm, op_id = 9", "", "_C::rms_norm"),
        ("MyFunction, seq = 3, op_id = 9", "", "MyFunction"),
        ("mine, op_id = 9, sizes = [[]], input_op_ids = [(0,-1)]", "mine", None),
        ("FSDP::all_gather, op_id = 9", "FSDP::all_gather", None),
        ("nccl:all_reduce, op_id = 9, sizes = [[8]], input_op_ids = [(1,0)]", "nccl:all_reduce", None),
        ("Solver::step", "Solver::step", None),
        ("prefill, seq = 3 of 8", "prefill, seq = 3 of 8", None),
    ],
)
def test_which_names_are_emit_nvtxs_ops(path, text, label, op):
    with Rows(path) as rows:
        rows.range(text, 0, 10)
        rows.launched("k", 1, 2, 7)
    assert times(path) == {label: 7}
    (trace,) = traces(path)
    assert [trace.names[name] for name in trace.cpu[Role.OP].name] == ([op] if op else [])


def every_table(path):
    with Rows(path) as rows:
        for rows.pid in (100, 200):
            rows.domain(1, "graphlabel")
            rows.mark("graphlabel.map:a:0/2:AAAA", 1, domain=1)
            rows.range("own", 1, 300, domain=1, registered=True)
            rows.range("aten::mm, seq = 1, op_id = 2, sizes = [[2]]", 2, 50)
            rows.name_thread("pt_autograd_0")
            rows.node((1, 0), 10)
            rows.node((2, 0), 60, original=(1, 0))
            replay(rows, 1, 110)
            rows.gpu("MEMCPY", 2, 200, 5, bytes=8, copyKind=1, srcKind=0, dstKind=2)
            rows.gpu("GRAPH_TRACE", 3, 300, 5, graphId=3, graphExecId=4)


def test_any_odd_value_or_byte_gives_a_result_or_an_input_error(path):
    every_table(path)
    original, outcomes = path.read_bytes(), set()
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        path.write_bytes(original)
        with Rows(path) as rows:
            table = rng.choice(rows.db.execute("select name from sqlite_master").fetchall())[0]
            column = rng.choice([row[1] for row in rows.db.execute(f"pragma table_info({table})") if not row[5]])
            value = rng.choice([None, "x", "1,2", b"\xff", 1.5, -1, 0, (1 << 63) - 1, -(1 << 63), 1 << 32])
            rows.db.execute(f"update {table} set {column} = ? where rowid % ? = 0", [value, rng.choice([1, 2])])
        if seed % 3 == 0:
            data = bytearray(path.read_bytes())
            data[rng.choice([at for at in range(16, len(data)) if data[at]])] = rng.randrange(256)
            path.write_bytes(data)
        try:
            outcomes.add(type(graphlabel.summarize(path, by="op" if seed % 2 else "label")).__name__)
        except graphlabel.InputError:
            outcomes.add("refused")
    assert outcomes == {"Summary", "refused"}
