"""End-to-end checks that hold on the simulator and on a GPU. `environment` decides which it is."""

import collections
import json
import os
import re
import socket
import subprocess

import graphlabel
from tests.gpu.test_llama import MATMUL, check_linears
from tests.run.support import codes, events, run_in, traces_in
from tests.support import COMMAND, ROOT

PROGRAMS = ROOT / "tests/run/programs"


def _matmuls_per_step(trace, steps):
    annotated = trace.with_name(f"annotated-{trace.stem}")
    graphlabel.annotate(trace, annotated)
    kernels = [event for event in json.loads(annotated.read_bytes())["traceEvents"] if event.get("cat") == "kernel"]
    found = collections.Counter(
        f"{kernel['args']['label'].replace('/', '.')} {kernel['args']['label_phase']}"
        for kernel in kernels
        if MATMUL.search(kernel["name"])
    )
    return collections.Counter({key: count / steps for key, count in found.items()})


def llama(folder, environment):
    environment = {
        **environment,
        "PYTHONPATH": os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), str(ROOT)])),
    }
    found = {}
    for mode, options in {"captured": [], "eager": ["--eager"]}.items():
        trace = folder / f"{mode}.json.gz"
        window = ["-o", trace, "--skip", 1, "--replays", 3, *options]
        done = run_in(folder, *window, PROGRAMS / "llama.py", mode, env=environment)
        assert (done.returncode, codes(done)) == (0, []), done.stderr
        first, _, summary = done.stdout.partition("\n")
        check_linears(first.split()[1:], _matmuls_per_step(trace, 3))
        assert "lm_head" in summary
        found[mode] = events(trace)
    assert found["captured"].keys() == found["eager"].keys()
    # transformers builds its mask differently while capturing.
    comparable = [path for path in found["eager"] if not re.fullmatch("model|.*self_attn", path)]
    assert [found["captured"][path] for path in comparable] == [found["eager"][path] for path in comparable]


def torchrun(folder, environment):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = ["torchrun", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    window = ["-o", "trace.json.gz", "--skip", 1, "--replays", 4]
    done = run_in(folder, *window, *launcher, PROGRAMS / "ranks.py", env={**environment, "GLOO_SOCKET_IFNAME": "lo"})
    assert (done.returncode, codes(done)) == (0, ["window_short"]), done.stderr
    assert traces_in(folder) == ["trace.rank0.json.gz", "trace.rank1.json.gz"]
    assert events(folder / "trace.rank0.json.gz") == {"rank0_layer0": 4}
    assert events(folder / "trace.rank1.json.gz") == {"rank1_layer0": 3, "rank1_layer1": 3}
    assert "rank0_layer0" in done.stdout and "rank1_layer1" in done.stdout


def doctor(environment, *options, status=0, **kwargs):
    command = [COMMAND, "doctor", "--format", "json", *options]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **kwargs)
    assert (done.returncode, done.stderr) == (status, ""), done.stdout
    report = json.loads(done.stdout)
    assert all(problem["message"] and problem["remedy"] for problem in report["problems"])
    return report


def passed_self_test(report):
    test = report["self_test"]
    assert test["status"] == "passed", test
    by_cycles = sorted(test["labels"], key=lambda spin: spin["cycles"])
    assert len(by_cycles) >= 5
    assert by_cycles == sorted(test["labels"], key=lambda spin: spin["mean_ns"])
    assert report["sources"]["structure"]
    assert ("id" in test["sources"]) == report["sources"]["id"]
    assert all(problem["minor"] for problem in report["problems"])
