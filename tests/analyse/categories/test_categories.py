"""Which category a kernel gets."""

from pathlib import Path

import pytest

from tests.support import cpu, gpu, launch, real_traces, rows_by_path, shared, write_trace
from trace_tools.api import summarize
from trace_tools.model.categories import CATEGORIES, UserRule, category
from trace_tools.model.categories.rules import ATEN_RULES, KERNEL_RULES
from trace_tools.util.errors import InputError


def listed_kernels(file):
    kernels = {}
    for line in Path(__file__).with_name(file).read_text().splitlines():
        if line.startswith("["):
            names = kernels[line.strip("[]")] = []
        elif line and not line.startswith("#"):
            names.append(line)
    return kernels


KERNELS, REPORTED = listed_kernels("kernels.txt"), listed_kernels("reported.txt")
#: Kernels of a mixture of experts whose names do not show that.
TOO_PLAIN = {
    "gemm2_a4w4_port_hmax8192_imax8192_bm32_bn128_bk128_atomic_a8_g2ks2_bhoist_apf": "gemm",
    "_permute_kernel.kd": "indexing",
}


def test_the_rules_and_the_examples_cover_exactly_the_public_categories():
    assert set(KERNELS) == set(CATEGORIES)
    assert {rule.category for rule in KERNEL_RULES + ATEN_RULES} == set(CATEGORIES) - {"communication", "other"}


@pytest.mark.parametrize("expected", KERNELS)
def test_by_name(expected):
    assert {name: found for name in KERNELS[expected] if (found := category(name)) != expected} == {}


def test_names_from_other_peoples_profiles():
    wrong = {name: category(name) for kind, names in REPORTED.items() for name in names if category(name) != kind}
    assert wrong == TOO_PLAIN


@pytest.mark.parametrize(
    ("kernel", "op", "expected"),
    [
        ("volta_sgemm_64x64_nt", "aten::cudnn_convolution_backward_weight", "convolution"),
        ("void at::native::unrolled_elementwise_kernel<Copy>(int)", "aten::addmm", "gemm"),
        ("cub::DeviceRadixSortOnesweepKernel", "aten::_index_put_impl_", "indexing"),
        ("k", "aten::mm.default", "gemm"),
        ("k", "vllm::unified_attention_with_output", "attention"),
        ("void at::native::vectorized_elementwise_kernel<4, Add>(int)", "aten::add", "elementwise"),
        ("triton_poi_fused_add_0", "CompiledFunction", "elementwise"),
        ("nvjet_tst_128x256_64x4", "_LayerNormLinear", "gemm"),
        ("nvjet_qqtst_128x256_64x4", "vllm::apply_w8a8_block_fp8_linear", "gemm"),
        ("k", "FlashAttnFunc", "attention"),
        ("ncclDevKernel_SendRecv", "vllm::moe_forward", "communication"),
        ("k", "c10d::allreduce_", "other"),
    ],
)
def test_an_op_is_better_evidence_than_a_name(kernel, op, expected):
    assert category(kernel, op) == expected


def test_a_users_rules_come_first_and_in_order():
    rules = [UserRule.parse(text) for text in ("mine=my_*", "second=*gemm*", "third=ring=8", "x=[odd")]
    names = ("void ns::my_gemm<1>(int)", "big_gemm", "nccl_ring=8", "a[odd]", "flash_fwd")
    assert [category(name, "aten::sum", rules) for name in names] == ["mine", "second", "third", "x", "reduction"]


@pytest.mark.parametrize("text", ["gemm", "=x", "gemm="])
def test_a_rule_needs_a_name_and_a_pattern(text):
    with pytest.raises(InputError, match="NAME=PATTERN"):
        UserRule.parse(text)


@pytest.mark.parametrize("rules", [[], ["communication=my_exchange", "gemm=*Send*"]])
def test_communication_is_exactly_what_comm_ns_counts(tmp_path, rules):
    names = ["ncclDevKernel_SendRecv", "my_exchange", "void deep_ep::intranode::combine<8>(int)", "sgemm"]
    events = [cpu("aten::mm", 1000, 99, "cpu_op")]
    for number, name in enumerate(names):
        events += [launch(number + 1, 1010 + 10 * number), gpu(name, number + 1, 1100 + 20 * number, 2**number)]
    rows = rows_by_path(summarize(write_trace(tmp_path / "t.json", events), by="category", category=rules))
    assert rows["communication",]["time_ns"] == rows[()]["comm_ns"] == (6000 if rules else 5000)


def test_the_rank_that_a_fused_all_reduce_waits_for_is_seen():
    assert rows_by_path(summarize(shared("cases/faults/ranks_fused_allreduce")))[()]["comm_ns"] > 0


@pytest.mark.parametrize("trace", real_traces(".json.gz", ".pftrace"))
def test_little_of_a_real_trace_is_other(trace):
    if trace["events"]:
        rows = rows_by_path(summarize(shared(f"traces/{trace['file']}"), by="category", depth=1))
        assert rows.get(("other",), {"time_ns": 0})["time_ns"] < 0.02 * trace["time_ns"]


def test_a_replay_that_was_timed_as_a_whole_is_no_copy():
    rows = rows_by_path(summarize(shared("cases/nsight/graph_level_mixed.sqlite"), by="category", repeats=True))
    assert rows["other",]["time_ns"] > rows[()]["time_ns"] / 3
