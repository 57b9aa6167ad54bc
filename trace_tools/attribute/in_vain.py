"""Which of the options that choose labels found nothing to act on in a trace, in a sentence each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from trace_tools.attribute.label_files import LabelFiles
from trace_tools.attribute.options import Options
from trace_tools.model.paths import matcher
from trace_tools.model.trace import Role, Trace


def modules_in_vain(options: Options, trace: Trace, label_files: LabelFiles) -> Iterator[str]:
    """`options` are as the user gave them."""
    if options.modules is not None and not len(trace.cpu[Role.MODULE]) and not label_files.has_modules:
        if options.modules:
            yield "--modules found no nn.Module events: PyTorch's profiler records them with with_stack=True."
        else:
            yield "--no-modules found no nn.Module events to leave out."


def domains_in_vain(options: Options, trace: Trace, label_files: LabelFiles) -> Iterator[str]:
    domains = [name.lower() for name in (*trace.nvtx_domains, *label_files.nvtx_domains)]
    for pattern in options.nvtx_domains:
        if not any(fnmatchcase(name, pattern.lower()) for name in domains):
            yield f"--nvtx-domain {pattern!r} matches no NVTX domain of a Nsight Systems trace."


def hiding_in_vain(options: Options, names: Iterable[str]) -> Iterator[str]:
    """`names` are all that could have been part of a path."""
    distinct = set(names) if options.hide else ()
    for pattern in options.hide:
        if not any(map(matcher([pattern]), distinct)):
            yield f"--hide {pattern!r} matches the whole name of no label."


def in_vain_everywhere(of_each_trace: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """An option that acts on one of several traces was not given in vain."""
    first, *others = of_each_trace
    return tuple(sentence for sentence in dict.fromkeys(first) if all(sentence in other for other in others))
