"""`GRAPHLABEL_MEMORY=1` on both engines, against what each logs as the memory of its graphs."""

import re

import graphlabel
from tests.engines.recipes import serve
from tests.engines.test_sglang import SGLANG, cuda_toolkit
from tests.engines.test_vllm import VLLM
from tests.engines.tiny_models import LLAMA, MISTRAL

#: So wide that the logs, which count in hundredths of a GiB, can show it. `gate_up_proj` gives 16 MiB a token.
WIDE = {"num_hidden_layers": 2, "intermediate_size": 1 << 22}
MIB = 1 << 20
RECORD = {"GRAPHLABEL_MEMORY": "1", "GRAPHLABEL_SAVE": "labels.json"}


def own_figures(capture, ending):
    (row,) = [row for row in capture.labels if "/".join(row.path).endswith(ending)]
    return row


def check(served, logged_gib):
    """The log counts all that the device lost during the captures, so it is the upper bound."""
    result = graphlabel.memory(served.trace, fold=True)
    assert (
        result.to_dict()["graphs"]
        == graphlabel.memory(served.trace.parents[1] / "labels.json", fold=True).to_dict()["graphs"]
    )
    assert "Warning: graphlabel:" not in served.log and result.warnings == ()
    print(f"logged {sum(logged_gib) * 1024:.0f} MiB, recorded {result.reserved_bytes / MIB:.0f} MiB")
    assert 0.8 * sum(logged_gib) <= result.reserved_bytes / 2**30 <= sum(logged_gib) + 0.005 * len(logged_gib)
    return result


def test_vllm(tmp_path):
    served = serve(VLLM, tmp_path, "memory", MISTRAL | WIDE, GRAPHLABEL_OPS="1", **RECORD)
    result = check(served, [float(size) for size in re.findall(r"capturing finished .* took ([\d.]+) GiB", served.log)])
    assert {batch.name for batch in result.batches} >= {"batch 8", "batch 4", "batch 1"}
    for batch in result.batches:
        tokens = int(batch.name.split()[1])
        assert own_figures(batch, "mlp/gate_up_proj").peak_bytes == 16 * MIB * tokens


def test_sglang(tmp_path):
    served = serve(SGLANG, tmp_path, "memory", LLAMA | WIDE, CUDA_HOME=cuda_toolkit(tmp_path / "cuda"), **RECORD)
    result = check(served, [float(size) for size in re.findall(r"Capture .* end.*mem usage=([\d.]+) GB", served.log)])
    assert {batch.name for batch in result.batches} == {"batch 8", "batch 1"}
    for batch in result.batches:
        tokens = int(batch.name.split()[1])
        assert own_figures(batch, "mlp/gate_up_proj").peak_bytes == 16 * MIB * tokens
