"""What a summary says of inferred blocks that differ from each other, in one file and between files."""

import pytest

import graphlabel
from tests.attribute.inferred.models import LAYER, Kernel, write

VISION = ["conv2d", "batch_norm", "relu", "depthwise_conv", "group_norm", "gelu", "pool", "add"]


def repeated(path, names, slow=lambda kernel: kernel, count=6):
    """`slow` changes the kernels of the third layer."""
    kernels = [(slow if layer == 2 else Kernel._make)(Kernel(name, 10)) for layer in range(count) for name in names]
    return write(path, [[kernels]] * 2)


@pytest.mark.parametrize(("grid", "findings"), [(1, [("(block A.2)",)]), (4, [])], ids=["slower", "larger"])
def test_a_slow_block_is_a_finding_only_if_it_does_the_same_work(tmp_path, grid, findings):
    trace = repeated(tmp_path / "t", LAYER, lambda k: k._replace(us=100, grid=grid) if k.name == "up_gemm" else k)
    summary = graphlabel.summarize(trace, auto=True)
    assert [finding.path for finding in summary.findings if finding.code == "slow_instance"] == findings
    assert [kernel.name for kernel in summary.blocks[0].kernels if kernel.varies] == ["up_gemm"] * (grid > 1)


@pytest.mark.parametrize("options", [{}, {"fold": True, "kernels": True, "per_step": True}])
def test_ranks_with_unlike_blocks_get_a_letter_each(tmp_path, options):
    other_tile = [name.replace("up_gemm", "up_gemm_128") for name in LAYER]
    files = [repeated(tmp_path / f"rank{n}", names) for n, names in enumerate((VISION, LAYER, other_tile))]
    summary = graphlabel.summarize(files, repeats=True, jobs=1, **options)
    patterns = {each.pattern: (each.calls, sorted(k.name for k in each.kernels)) for each in summary.blocks}
    assert patterns == {"A": (12, sorted(VISION)), "B": (24, sorted(LAYER))}
    number = "*" if options else "0"
    rows = [row for row in summary.labels if row.path[:1] == (f"(block B.{number})",) and len(row.path) == 2]
    assert [row.events for row in rows] == [24 if options else 4] * len(LAYER)
    if options:
        up = next(row for row in rows if "up_gemm" in row.path[1])
        assert {kernel.name for kernel in up.kernels} == {"up_gemm", "up_gemm_128"} and up.per_step.max_ns == 60_000
