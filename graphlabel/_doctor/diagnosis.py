"""What the facts mean: which label sources a trace recorded here can use, and what to do about the rest."""

from __future__ import annotations

import importlib.metadata
import platform
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from graphlabel._doctor.facts import Facts

_OLDEST_TORCH, _TORCH_WITH_IDS = (2, 5), (2, 12)
_OLDEST_BINDINGS, _CUDA_WITH_IDS = (12, 9), (13, 1)
_BORROW = "Until then, profile an eager run of the same step, and pass that trace as --labels."
_STRUCTURE = "Without them labels come from the graph's structure, which cannot tell equal parallel kernels apart."


class SetupProblem(NamedTuple):
    code: str
    message: str
    remedy: str
    #: Labels work in spite of it.
    minor: bool = False


def report(facts: Facts, environment: Mapping[str, str]) -> dict[str, Any]:
    """Holds no path, host name or environment of its own, so that it can be pasted into a bug report."""
    return {
        "format": "graphlabel.doctor",
        "version": 1,
        "graphlabel": _own_version(),
        "python": platform.python_version(),
        "platform": platform.platform(),
        **msgspec.to_builtins(facts),
        "sources": _sources(facts),
        "problems": [problem._asdict() for problem in _problems(facts, environment)],
    }


def _own_version() -> str:
    try:
        return importlib.metadata.version("graphlabel")
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _number(version: str | None) -> tuple[int, ...]:
    """Major and minor. A nightly counts as its release."""
    return tuple(int(part) for part in re.findall(r"\d+", version or "")[:2])


def _sources(facts: Facts) -> dict[str, bool]:
    torch, driver = facts.torch, facts.driver
    # A self-test that saw GPU events settles whether the profiler can.
    records = torch.gpu_available and (torch.profiles_gpu or bool(facts.self_test.sources))
    captures = records and not torch.rocm and driver.usable and _number(torch.version) >= _OLDEST_TORCH
    ids = captures and driver.node_ids and _number(torch.version) >= _TORCH_WITH_IDS
    return {"id": ids, "structure": captures, "annotation": ids, "borrowed": records, "range": records}


def _problems(facts: Facts, environment: Mapping[str, str]) -> Iterator[SetupProblem]:
    if environment.get("GRAPHLABEL") == "0":
        yield SetupProblem("turned_off", "GRAPHLABEL=0 turns all labelling off.", "Unset it.")
    if facts.torch.rocm:
        remedy = "Profile an eager run of the same step, or the capture, and pass that trace as --labels."
        yield SetupProblem("rocm", "This torch is built for ROCm, where captures get no labels.", remedy)
        return
    yield from _torch_problems(facts, environment)
    yield from _driver_problems(facts)
    if facts.self_test.status == "failed":
        remedy = "Run it again on an idle GPU, with no other profiler attached. If it still fails, do not trust labels "
        remedy += "made here, and report a bug with the output of `graphlabel doctor --format json`."
        yield SetupProblem("self_test_failed", f"The self-test failed: {facts.self_test.detail}.", remedy)


def _torch_problems(facts: Facts, environment: Mapping[str, str]) -> Iterator[SetupProblem]:
    torch = facts.torch
    install = "install torch 2.5 or later, built for CUDA, in the same environment as graphlabel."
    if torch.error:
        remedy = "See whether `python -c 'import torch; torch.cuda.init()'` fails too, and if so reinstall torch."
        yield SetupProblem("torch_broken", f"torch cannot be used: {torch.error}.", remedy)
        return
    if torch.version is None:
        yield SetupProblem(
            "no_torch", "torch is not installed. Reading traces does not need it.", f"To record, {install}"
        )
        return
    if _number(torch.version) < _OLDEST_TORCH:
        yield SetupProblem("old_torch", f"torch {torch.version} is too old.", f"To record, {install}")
    elif _number(torch.version) < _TORCH_WITH_IDS:
        message = f"torch {torch.version} writes no node ids into its traces. {_STRUCTURE}"
        yield SetupProblem("torch_without_ids", message, "Upgrade to torch 2.12 or later.", minor=True)
    if torch.gpu_available:
        if not torch.profiles_gpu and not facts.self_test.sources:
            remedy = "Install a torch that was built with CUPTI, as the official wheels are."
            yield SetupProblem("no_cupti", "torch's profiler cannot record GPU events.", remedy)
    elif torch.cuda is None:
        yield SetupProblem("cpu_torch", "This torch is built without CUDA.", f"To record, {install}")
    elif facts.driver.cuda and _number(facts.driver.cuda)[0] < _number(torch.cuda)[0]:
        message = f"torch is built for CUDA {torch.cuda}, but the driver supports only CUDA {facts.driver.cuda}."
        yield SetupProblem(
            "torch_needs_newer_driver", message, "Upgrade the driver, or install a torch built for its CUDA."
        )
    else:
        hidden = "CUDA_VISIBLE_DEVICES is set: check it. " if "CUDA_VISIBLE_DEVICES" in environment else ""
        remedy = f"{hidden}See whether nvidia-smi lists one. A container needs to be given its GPUs."
        yield SetupProblem("no_gpu", "torch finds no GPU.", remedy)


def _driver_problems(facts: Facts) -> Iterator[SetupProblem]:
    driver, bindings = facts.driver, facts.bindings
    if bindings.error:
        message = f"cuda-bindings cannot be imported, so the driver cannot be asked ({bindings.error})."
        yield SetupProblem("no_bindings", message, "To record, run: pip install 'cuda-bindings>=12.9,<14'")
    elif _number(bindings.version) < _OLDEST_BINDINGS:
        message = f"cuda-bindings {bindings.version} is too old."
        yield SetupProblem("old_bindings", message, "Run: pip install 'cuda-bindings>=12.9,<14'")
    elif driver.cuda is None:
        remedy = "To record, install one for CUDA 12.3 or later. A container needs to be given its GPUs."
        yield SetupProblem("no_driver", "No working NVIDIA driver was found.", remedy)
    elif not driver.usable:
        message = f"The driver supports CUDA {driver.cuda}, which cannot name a graph's kernels."
        yield SetupProblem("old_driver", message, f"Upgrade to a driver for CUDA 12.3 or later. {_BORROW}")
    elif _number(driver.cuda) < _CUDA_WITH_IDS:
        message = f"The driver supports CUDA {driver.cuda}, which gives no node ids. {_STRUCTURE}"
        yield SetupProblem("driver_without_ids", message, "Upgrade to a driver for CUDA 13.1 or later.", minor=True)
    elif not driver.node_ids:
        message = f"cuda-bindings {bindings.version} cannot ask for node ids. {_STRUCTURE}"
        remedy = "Upgrade to cuda-bindings 13.1 or later, if your torch allows it."
        yield SetupProblem("bindings_without_ids", message, remedy, minor=True)
