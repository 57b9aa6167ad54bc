"""`memory=True` beside torch's own figures. tests/memory has the details, on the null device."""

import pytest
import torch

import graphlabel

MIB = 1 << 20


@pytest.mark.skipif(torch.__version__ < "2.8", reason="needs torch 2.8")
def test_the_pool_the_peak_and_the_workspace(tmp_path):
    x = torch.ones(2048, 2048, device="cuda")
    x @ x
    torch._C._cuda_clearCublasWorkspaces()  # Streams are reused, and this one may have had a workspace.
    with graphlabel.capture(memory=True, stream=torch.cuda.Stream()) as graph:
        with graphlabel.label("product"):
            y = x @ x
        with graphlabel.label("sine"):
            y = y.sin()
    graphlabel.save_labels(tmp_path / "labels.json")
    result = graphlabel.memory(tmp_path / "labels.json")
    rows = {"/".join(row.path): row for row in result.graphs[0].labels}
    workspace = rows["product/(cuBLAS workspace)"].kept_bytes
    assert (rows[""].peak_bytes, rows[""].kept_bytes) == (32 * MIB + workspace, 16 * MIB + workspace)
    assert (rows["sine"].kept_bytes, rows["product"].kept_bytes) == (16 * MIB, workspace)
    segments = [each for each in torch.cuda.memory_snapshot() if each["segment_pool_id"] == graph.pool()]
    assert result.reserved_bytes == sum(each["total_size"] for each in segments)
