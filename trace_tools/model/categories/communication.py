"""Kernels that exchange data with other ranks, and whose time therefore includes waiting for them.

Only a function's own name and its namespaces count. A compute kernel may well have `AllReduce` in a template argument.
"""

from __future__ import annotations

from trace_tools.model.categories.words import Phrases, spell
from trace_tools.model.kernel_names import parse_name

_BY_LIBRARY = {
    "NCCL, RCCL, MSCCL, oneCCL": "^nccl* ^rccl* ^msccl* ^oneccl* ^one_rank_reduce",
    "vLLM's, SGLang's and AITER's own": "cross_device direct_dcp wait_lse multimem ^quickreduce quick_reduce"
    " ^beam_ar parallel_qknorm",
    "DeepEP and its forks": "^deep_ep ^dpsk::ep ^hybrid_ep ^nixl_ep ^uccl ^intranode ^internode ^mooncake",
    "MoRI": "^mori ^ep_dispatch_intra* ^ep_dispatch_inter* ^ep_dispatch_low_latency ^ep_combine_intra* ^ep_combine_all"
    " ^ep_combine_inter* ^ep_combine_low_latency",
    "FlashInfer and TensorRT-LLM": "*lamport* *mnnvl* ^moe_comm ^ar_fusion ^mixed_comm pcie_ipc ipc_rsag ipc_topo"
    " ulysses_pcie ^flashinfer::comm 2shot",
    "torch's symmetric memory": "^symmetric_memory ^intra_node_comm ^barrier_kernel ^put_signal_kernel"
    " ^wait_signal_kernel ^kernel_barrier",
    "NVSHMEM and rocSHMEM": "^nvshmem* ^rocshmem* on_stream_kernel",
    "Transformer Engine": "^userbuffers ^kuserbuffers",
    "any library": "allreduce* all_reduce allgather* all_gather reducescatter* reduce_scatter alltoall* all_to_all"
    " all2all* a2a sendrecv send_recv",
}
_COMMUNICATES = Phrases(" ".join(_BY_LIBRARY.values()))

#: Perplexity's expert-parallel kernels have no namespace, and other spellings of these words are compute kernels.
_WHOLE_NAMES = ("dispatchKernel", "combineKernel")

# Inductor names a kernel after the ops near it, also a collective whose input it prepares. A reduction among the
# threads of one GPU is called an all-reduce too. And a matrix product that sends as it goes is mostly work.
_COMPUTES = Phrases(
    "^triton_poi ^triton_red ^triton_per ^triton_tem ^triton_for ^triton_spl ^triton_unk ^triton_mix"
    " block_all_reduce warp_all_reduce block_allreduce warp_allreduce *gemm* *matmul*"
)


def communicates(kernel: str) -> bool:
    scopes, function, _ = parse_name(kernel)
    spelt = spell((*scopes, function))
    return function in _WHOLE_NAMES or (_COMMUNICATES.found_in(spelt) and not _COMPUTES.found_in(spelt))
