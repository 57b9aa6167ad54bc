"""What was found on this machine. The field names are those of the JSON report."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field


class Torch(Struct):
    version: str | None = None
    #: The CUDA or ROCm version that it was built for.
    cuda: str | None = None
    rocm: str | None = None
    gpu_available: bool = False
    gpus: list[str] = []
    #: Its profiler can record GPU events.
    profiles_gpu: bool = False
    #: Why it is installed but cannot be used.
    error: str | None = None


class Driver(Struct):
    #: The newest CUDA version that it supports.
    cuda: str | None = None
    release: str | None = None
    #: It can name a graph's kernels, and give their ids.
    usable: bool = False
    node_ids: bool = False
    error: str | None = None


class Bindings(Struct):
    version: str | None = None
    error: str | None = None


class Cupti(Struct):
    """The copy that torch has loaded."""

    library: str | None = None
    #: Of the wheel that it came in.
    version: str | None = None
    api_version: int | None = None


class Spin(Struct):
    """One label of the self-test."""

    label: str
    cycles: int
    events: int
    mean_ns: int | None
    ok: bool


class SelfTest(Struct):
    status: Literal["passed", "failed", "skipped"] = "skipped"
    detail: str = "it needs torch with an NVIDIA GPU"
    labels: list[Spin] = []
    #: GPU events by the source of their label.
    sources: dict[str, int] = {}
    #: What the trace says of itself, if no GPU made it.
    simulated: str | None = None


class Facts(Struct):
    torch: Torch = field(default_factory=Torch)
    driver: Driver = field(default_factory=Driver)
    bindings: Bindings = field(default_factory=Bindings)
    cupti: Cupti = field(default_factory=Cupti)
    self_test: SelfTest = field(default_factory=SelfTest)
