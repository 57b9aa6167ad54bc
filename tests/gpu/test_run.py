"""`graphlabel run` and `graphlabel doctor`, from end to end."""

import collections
import json
from pathlib import Path

import graphlabel
from tests import null_device
from tests.doctor.support import doctor, passed_self_test
from tests.gpu.support import assert_same_counts
from tests.gpu.test_llama import MATMUL, check_linears, outside_attention
from tests.labelling.support import device_environment
from tests.run.support import codes, events, run_in, traces_in

PROGRAMS = Path(__file__).parent / "programs"


def matmuls_per_step(trace, steps):
    annotated = trace.with_name(f"annotated-{trace.stem}")
    graphlabel.annotate(trace, annotated)
    kernels = [event for event in json.loads(annotated.read_bytes())["traceEvents"] if event.get("cat") == "kernel"]
    found = collections.Counter(
        f"{kernel['args']['label'].replace('/', '.')} {kernel['args']['label_phase']}"
        for kernel in kernels
        if MATMUL.search(kernel["name"])
    )
    return collections.Counter({key: count / steps for key, count in found.items()})


def test_every_linear_of_a_llama_has_its_matmuls_and_eager_agrees(tmp_path):
    found = {}
    for mode, options in {"captured": [], "eager": ["--eager"]}.items():
        trace = tmp_path / f"{mode}.json.gz"
        window = ["-o", trace, "--skip", 1, "--replays", 3, *options]
        done = run_in(tmp_path, *window, PROGRAMS / "llama.py", mode, env=device_environment())
        assert (done.returncode, codes(done)) == (0, []), done.stderr
        first, _, summary = done.stdout.partition("\n")
        check_linears(first.split()[1:], matmuls_per_step(trace, 3))
        assert "lm_head" in summary
        found[mode] = events(trace)
    assert found["captured"].keys() == found["eager"].keys()
    assert_same_counts(outside_attention(found["captured"]), outside_attention(found["eager"]), 3)


def test_each_rank_under_torchrun_has_its_own_trace(tmp_path):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--local-addr", "127.0.0.1"]
    launcher += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]  # The system picks a free port.
    window = ["-o", "trace.json.gz", "--skip", 1, "--replays", 4]
    done = run_in(
        tmp_path, *window, *launcher, PROGRAMS / "ranks.py", env=device_environment() | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert (done.returncode, codes(done)) == (0, ["window_short"]), done.stderr
    assert traces_in(tmp_path) == ["trace.rank0.json.gz", "trace.rank1.json.gz"]
    assert_same_counts(events(tmp_path / "trace.rank0.json.gz"), {"rank0_layer0": 4}, 4)
    assert_same_counts(events(tmp_path / "trace.rank1.json.gz"), {"rank1_layer0": 3, "rank1_layer1": 3}, 3)
    assert "rank0_layer0" in done.stdout and "rank1_layer* ×2" in done.stdout


def test_doctor_passes_its_self_test():
    report = doctor(device_environment())
    passed_self_test(report)
    assert (report["self_test"]["simulated"] is not None) == null_device.is_active()
    assert report["torch"]["gpus"] and report["cupti"]["library"]


def test_doctor_with_the_gpus_hidden():
    report = doctor(device_environment() | {"CUDA_VISIBLE_DEVICES": ""})
    assert report["self_test"]["status"] == "skipped"
    assert "no_gpu" in [problem["code"] for problem in report["problems"]]
