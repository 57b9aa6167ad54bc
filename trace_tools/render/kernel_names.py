"""Kernel names for a table whose width is not known yet."""

from __future__ import annotations

from collections.abc import Iterable

from trace_tools.model.kernel_names import distinct_short_names

_WIDTHS = (72, 56, 44, 36, 28)


class KernelNames:
    """For each kernel, ever shorter names. No name of one kernel is a name of another."""

    def __init__(self, kernels: Iterable[str]) -> None:
        kernels = list(dict.fromkeys(kernels))
        self._names: dict[str, list[str]] = {kernel: [] for kernel in kernels}
        owners: dict[str, str] = {}
        for width in _WIDTHS:
            for kernel, name in distinct_short_names(kernels, width).items():
                known = self._names[kernel]
                if not known or len(name) < len(known[-1]) and owners.get(name, kernel) == kernel:
                    owners[name] = kernel
                    known.append(name)

    def __getitem__(self, kernel: str) -> list[str]:
        return self._names[kernel]
