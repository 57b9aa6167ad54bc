"""`graphlabel check` as a command: its exit status, its file, its processes, and where it stops a program."""

import json
import subprocess
import sys

import pytest

from graphlabel._check import report as reports
from tests import null_device
from tests.run.support import COMMAND, script

pytestmark = null_device.required()

START = """
import sys, torch
x, graph = torch.ones(4).cuda(), torch.cuda.CUDAGraph()
"""


def check(folder, *arguments, **variables):
    command = [*COMMAND, "check", "-o", "faults.json", *arguments]
    environment = null_device.environment() | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert "[fault]" not in done.stderr and "Exception ignored" not in done.stderr, done.stderr
    return done


def report_in(folder):
    return json.loads((folder / "faults.json").read_text())


def test_a_correct_program_keeps_its_output_and_status_and_is_counted_even_if_it_is_killed(tmp_path):
    program = """
    import os
    with torch.cuda.graph(graph):
        y = x * torch.rand(())
    for _ in range(1000):
        graph.replay()
    open("results", "w").close()
    print(sys.argv[1:], flush=True)
    os._exit(7)
    """
    done = check(tmp_path, script(tmp_path, START, program), "-o", "theirs")
    assert (done.returncode, done.stdout) == (7, "['-o', 'theirs']\n")
    assert (tmp_path / "results").exists()
    assert "no certain fault and 1 hint, in 1 graph and 1,000 replays" in done.stderr and "Not checked" in done.stderr
    report = report_in(tmp_path)
    assert (report["format"], report["version"], report["graphs"], report["replays"]) == (
        "graphlabel.check",
        1,
        1,
        1000,
    )


def test_a_fault_in_80_layers_is_one_entry_and_nothing_is_saved_from_made_up_values(tmp_path):
    program = """
    class Layer(torch.nn.Module):
        def forward(self, x):
            return x * x.max().item()  # \x1b[2J
    model = torch.nn.ModuleDict({"layers": torch.nn.Sequential(*(Layer() for _ in range(80)))})
    model.forward = lambda x: model["layers"](x)
    with torch.cuda.graph(graph):
        y = model(x)
    for attempt in (lambda: torch.save(y, "saved.pt"), lambda: open("saved.txt", "w"), graph.replay):
        try:
            attempt()
        except SystemExit:
            print("stopped")
    try:
        graph.replay()
    except Exception:
        pass
    print("went on")
    """
    done = check(tmp_path, script(tmp_path, START, program))
    assert (done.returncode, done.stdout, list(tmp_path.glob("saved*"))) == (1, "stopped\n" * 3, [])
    assert "fault [sync] program.py:8 in layers.0 (Layer), 80 times" in done.stderr
    assert "\x1b" not in done.stderr and "Traceback" not in done.stderr
    (fault,) = report_in(tmp_path)["faults"]
    assert (fault["path"], fault["count"]) == (["layers.0"], 80)


def test_the_workers_of_torchrun_are_checked(tmp_path):
    program = """
    import os, torch, torch.distributed as dist
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    x, graph = torch.ones(4).cuda(), torch.cuda.CUDAGraph()
    dist.all_reduce(x)
    with torch.cuda.graph(graph):
        dist.all_reduce(x, async_op=True).wait()
    graph.replay()
    x = x + 1
    graph.replay()
    if dist.get_rank() == 1:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            dist.all_reduce(x, async_op=True)
    os._exit(0)
    """
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    loopback = ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    done = check(tmp_path, *torchrun, *loopback, script(tmp_path, program), NULL_DEVICE_DEVICES="2")
    report = report_in(tmp_path)
    assert (done.returncode, report["processes"], report["graphs"], report["replays"]) == (1, 2, 3, 4), done.stderr
    assert [(fault["code"], fault["line"]) for fault in report["faults"]] == [
        ("freed_input", 10),
        ("unjoined_stream", 14),
    ]


@pytest.mark.parametrize(("program", "status"), [("print('no graph')", 3), ("raise SystemExit(5)", 5)])
def test_a_program_that_made_no_graph_is_told_so(tmp_path, program, status):
    (tmp_path / "faults.json").write_text('{"format": "graphlabel.check", "faults": ["an earlier report"]}')
    done = check(tmp_path, script(tmp_path, program))
    assert (done.returncode, report_in(tmp_path)["faults"]) == (status, [])
    assert "no CUDA graph was made, so nothing was checked" in done.stderr


def test_a_file_that_is_no_report_is_not_replaced_and_the_program_does_not_start(tmp_path):
    (tmp_path / "faults.json").write_text("precious")
    done = check(tmp_path, script(tmp_path, "print('started')"))
    assert (done.returncode, done.stdout, (tmp_path / "faults.json").read_text()) == (2, "", "precious")
    with pytest.raises(reports.InputError, match="cannot be written"):
        reports.refuse_unfit_output(str(tmp_path / "missing" / "faults.json"))


def test_the_check_loads_only_when_it_is_asked_for():
    program = "import sys, graphlabel; graphlabel.install(); print('graphlabel._check' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program], env=null_device.environment(), capture_output=True, text=True
    )
    assert done.stdout == "False\n", done.stderr
