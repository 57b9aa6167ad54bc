"""Short names for kernels."""

import pytest

from tests.analyse.categories.test_categories import KERNELS
from trace_tools.model.kernel_names import brief_name, distinct_short_names


@pytest.mark.parametrize(
    ("name", "brief"),
    [
        ("void at::native::foo<4, Bar<float>>(int, float*)", "foo"),
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<int>>(int)",
            "FillFunctor (elementwise)",
        ),
        ("void cutlass::Kernel2<cutlass_80_simt_sgemm_64x64>(Params)", "cutlass_80_simt_sgemm_64x64"),
        ("_ZN5aiter24add_rmsnorm_quant_kernelIDF16bDF16bLi256ELi16EEEvPT0_", "add_rmsnorm_quant_kernel"),
        ("_ZN12_GLOBAL__N_16kernelILi12E7MyGemm2EEvv", "MyGemm2"),
        ("_Z3addPfi", "add"),
        ("Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT64x32x256_MI16x16x1_SN", "Cijk_Alik_Bljk_MT64x32x256"),
        ("Memcpy DtoH (Device -> Pinned)", "Memcpy DtoH (Device -> Pinned)"),
        ("word_" * 30, "word_" * 10 + "word…"),
        ("_Z99cut", "_Z99cut"),
        ("", ""),
    ],
)
def test_brief_names(name, brief):
    assert brief_name(name) == brief


def test_kernels_that_would_share_a_name_get_what_tells_them_apart():
    names = ["void a::Marlin<half, 128, 4>(int)", "void a::Marlin<half, 256, 4>(int)", "void other(int)"]
    assert list(map(distinct_short_names(names).get, names)) == ["Marlin [128]", "Marlin [256]", "other"]


def test_no_two_kernels_share_a_name():
    names = {name for names in KERNELS.values() for name in names}
    names |= {"f<1>(int)", "f<1>(int*)", "f [variant 1]", "x" * 5000 + "a", "x" * 5000 + "b"}
    names |= {f"g<{a}, {b}, {c}>()" for a in range(2) for b in range(2) for c in range(2)}
    assert len(set(distinct_short_names(names).values())) == len(names)
