"""Against a real `nsys`: it exports reports for us, and its own statistics agree with ours."""

import csv
import gzip
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

import graphlabel
from tests.read.test_nsight_real import EXPORTS
from tests.support import shared, warning_counts
from trace_tools.model.trace import Role
from trace_tools.read import open_trace, read_traces

PROGRAM = "import nvtx\nwith nvtx.annotate('outer'), nvtx.annotate('inner', domain='mine'): pass"


@pytest.fixture(autouse=True)
def nsys_on_the_path(nsys, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(nsys), prepend=os.pathsep)


@pytest.fixture(scope="module")
def report(nsys, tmp_path_factory):
    output = tmp_path_factory.mktemp("nsys") / "my run"
    options = ["--trace=nvtx", "--sample=none", "--cpuctxsw=none", "--output", output]
    subprocess.run([nsys, "profile", *options, sys.executable, "-c", PROGRAM], check=True, capture_output=True)
    return output.with_suffix(".nsys-rep")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_report_is_exported_into_a_temporary_file(report, tmp_path, monkeypatch, pack):
    (path := tmp_path / "-renamed").write_bytes(pack(report.read_bytes()))
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with open_trace(path) as file:
        (trace,) = read_traces(file)
    assert sorted(trace.names[name] for name in trace.cpu[Role.RANGE].name) == ["inner", "outer"]
    assert sorted(tmp_path.rglob("*")) == [path, scratch]


def test_a_report_without_cuda_says_how_to_record_it(report):
    assert warning_counts(graphlabel.summarize(report)) == {"no_cuda_rows": 1}


def test_a_damaged_report_gives_what_nsys_says(report, tmp_path):
    (tmp_path / "cut.nsys-rep").write_bytes(report.read_bytes()[:2000])
    with pytest.raises(graphlabel.InputError, match=r"cut.nsys-rep: nsys could not export it \(Exportation error"):
        graphlabel.summarize(tmp_path / "cut.nsys-rep")


@pytest.mark.parametrize("name", EXPORTS)
def test_nsys_stats_agrees_on_kernel_totals(nsys, tmp_path, name):
    path = shutil.copyfile(shared(f"cases/nsight/{name}.sqlite"), tmp_path / "t.sqlite")
    command = [nsys, "stats", "--quiet", "--report", "cuda_gpu_kern_sum", "--format", "csv", path]
    rows = list(csv.DictReader(subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()))
    with open_trace(path) as file:
        durations = [
            int(duration)
            for trace in read_traces(file)
            for signature, duration in zip(trace.gpu.signature, trace.gpu.duration, strict=True)
            if trace.signatures[signature].kind == "kernel"
        ]
    assert len(durations) == sum(int(row["Instances"]) for row in rows) > 0
    assert sum(durations) == sum(int(row["Total Time (ns)"]) for row in rows)
