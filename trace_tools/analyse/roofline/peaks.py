"""The most that each card can do: dense rates, as its maker states them.

The figures were checked against quotations of the datasheets and against other projects' tables, not against the
datasheets themselves. The sources, by letter:

    M  stas00/ml-engineering, at 744d01e       T  torchtitan              I  Inductor 2.14's device table
    Q  quotations of NVIDIA's datasheets       N  Nsight Systems exports  O  other public tables
    ?  some figures are not confirmed

Datasheets often give twice as much, for sparse matrices. GeForce cards are listed with FP32 accumulation, which is what
PyTorch uses. AMD's FP32 is the matrix rate, and an MI250 is two devices.
"""

from __future__ import annotations

from typing import NamedTuple

from trace_tools.model.trace import Device


class Card(NamedTuple):
    """TFLOP/s, and GB/s for the memory. 0 is a precision that the card lacks, or whose rate is not known."""

    fp32: float
    tf32: float
    fp16: float
    bf16: float
    fp8: float
    fp4: float
    memory: float
    sources: str


# fmt: off
_TABLE = {
    # Whole names, as they hold one another: A10 and A100, B200 and GB200, a card and its laptop version.
    #                                                       fp32   tf32    fp16    bf16     fp8    fp4  memory
    "Tesla V100-SXM2-16GB|Tesla V100-SXM2-32GB":       Card( 15.7,     0,    125,      0,      0,     0,  900, "QN"),
    "Tesla V100-DGXS-16GB|Tesla V100-DGXS-32GB":       Card( 15.7,     0,    125,      0,      0,     0,  900, "QN"),
    "Tesla T4":                                        Card(  8.1,     0,     65,      0,      0,     0,  320, "O"),
    "NVIDIA A100-PCIE-40GB":                           Card( 19.5,   156,    312,    312,      0,     0, 1555, "O"),
    "NVIDIA A100-SXM4-40GB":                           Card( 19.5,   156,    312,    312,      0,     0, 1555, "QN"),
    "NVIDIA A100-SXM4-80GB":                           Card( 19.5,   156,    312,    312,      0,     0, 2039, "IM"),
    "NVIDIA A100 80GB PCIe":                           Card( 19.5,   156,    312,    312,      0,     0, 1940, "M"),
    "NVIDIA A800-SXM4-80GB":                           Card( 19.5,   156,    312,    312,      0,     0, 2039, "O"),
    "NVIDIA A800 80GB PCIe":                           Card( 19.5,   156,    312,    312,      0,     0, 1940, "?"),
    "NVIDIA H100 80GB HBM3":                           Card(   67, 494.5,    989,    989,   1979,     0, 3350, "MQ"),
    "NVIDIA H100 PCIe":                                Card(   51,   378,    756,    756,   1513,     0, 2000, "MT"),
    "NVIDIA H100 NVL":                                 Card(   60, 417.5,  835.5,  835.5, 1670.5,     0, 3900, "QT"),
    "NVIDIA H200":                                     Card(   67, 494.5,    989,    989,   1979,     0, 4800, "MT"),
    "NVIDIA H200 NVL":                                 Card(   60, 417.5,  835.5,  835.5, 1670.5,     0, 4800, "?"),
    "NVIDIA H800":                                     Card(   67, 494.5,    989,    989,   1979,     0, 3350, "O"),
    "NVIDIA H800 PCIe":                                Card(   51,   378,    756,    756,   1513,     0, 2000, "?"),
    "NVIDIA H20":                                      Card(   44,    74,    148,    148,    296,     0, 4000, "O?"),
    "NVIDIA H20-3e":                                   Card(   44,    74,    148,    148,    296,     0, 4800, "O?"),
    "NVIDIA GH200 480GB|NVIDIA GH200 120GB":           Card(   67, 494.5,    989,    989,   1979,     0, 4000, "O?"),
    "NVIDIA GH200 144G HBM3e":                         Card(   67, 494.5,    989,    989,   1979,     0, 4900, "O"),
    "NVIDIA B200":                                     Card(   80,  1125,   2250,   2250,   4500,  9000, 8000, "MT"),
    "NVIDIA GB200":                                    Card(   80,  1250,   2500,   2500,   5000, 10000, 8000, "MT"),
    "NVIDIA B300 SXM6 AC|NVIDIA B300":                 Card(   75,  1125,   2250,   2250,   4500, 13500, 8000, "O?"),
    "NVIDIA GB300":                                    Card(   80,  1250,   2500,   2500,   5000, 15000, 8000, "O?"),
    "NVIDIA L4":                                       Card( 30.3,    60,    121,    121,  242.5,     0,  300, "Q"),
    "NVIDIA L40S":                                     Card( 91.6,   183,    362,    362,    733,     0,  864, "MQ"),
    "NVIDIA A10":                                      Card( 31.2,  62.5,    125,    125,      0,     0,  600, "Q?"),
    "NVIDIA A10G":                                     Card(   35,    35,     70,     70,      0,     0,  600, "?"),
    "NVIDIA RTX A6000":                                Card( 38.7,  77.4,  154.8,  154.8,      0,     0,  768, "O?"),
    "NVIDIA RTX PRO 6000 Blackwell Workstation Edition":
                                                       Card(  126, 251.9,  503.8,  503.8, 1007.6,  2015, 1792, "O"),
    "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition":
                                                       Card(  110, 219.5,  438.9,  438.9,  877.9,  1756, 1792, "?"),
    "NVIDIA RTX PRO 6000 Blackwell Server Edition":    Card(  120,   234,    500,    500,   1000,  2000, 1597, "?"),
    "NVIDIA GeForce RTX 3090":                         Card( 35.6,  35.6,     71,     71,      0,     0,  936, "QN"),
    "NVIDIA GeForce RTX 4090":                         Card( 82.6,  82.6,  165.2,  165.2,  330.3,     0, 1008, "QN"),
    "NVIDIA GeForce RTX 5080":                         Card( 56.3,  56.3,  112.6,  112.6,    225,   900,  960, "Q?"),
    "NVIDIA GeForce RTX 5090":                         Card(104.8, 104.8,  209.5,  209.5,    419,  1676, 1792, "Q"),
    "AMD Instinct MI210":                              Card( 45.3,     0,    181,    181,      0,     0, 1600, "I"),
    "AMD Instinct MI250":                              Card( 45.3,     0,    181,    181,      0,     0, 1640, "M?"),
    "AMD Instinct MI250X":                             Card( 47.9,     0,  191.5,  191.5,      0,     0, 1640, "MT?"),
    "AMD Instinct MI300X|AMD Instinct MI300X VF":      Card(163.4, 653.7, 1307.4, 1307.4, 2614.9,     0, 5300, "IM"),
    "AMD Instinct MI325X":                             Card(163.4, 653.7,   1307,   1307,   2610,     0, 6000, "MT"),
    "AMD Instinct MI350X":                             Card(144.2,     0, 2309.6, 2309.6,   4614,  9227, 8000, "I?"),
    "AMD Instinct MI355X":                             Card(157.3,     0,   2500,   2500,   5000, 10100, 8000, "MT"),
}
# fmt: on


def _plain(name: str) -> str:
    """Older drivers leave the maker out."""
    return name.strip().removeprefix("NVIDIA ")


CARDS = {_plain(name): card for names, card in _TABLE.items() for name in names.split("|")}


class Peaks(NamedTuple):
    """Per second, for one device. A user's figure comes first, then the trace's, then the table's."""

    device: Device | None
    given_flops: float | None = None
    given_bandwidth: float | None = None

    @property
    def card(self) -> Card | None:
        return CARDS.get(_plain(self.device.name)) if self.device else None

    @property
    def are_known(self) -> bool:
        return bool(self.bandwidth and (self.card or self.given_flops))

    def flops(self, precision: str) -> float:
        """0 if it is not known."""
        listed = getattr(self.card, precision) if self.card and precision in Card._fields else 0
        return self.given_flops or listed * 1e12

    @property
    def bandwidth(self) -> float:
        stated = self.device.memory_bandwidth if self.device else None
        return self.given_bandwidth or stated or (self.card.memory * 1e9 if self.card else 0)

    @property
    def flops_source(self) -> str:
        return "--peak-flops" if self.given_flops else "datasheet"

    @property
    def bandwidth_source(self) -> str:
        if self.given_bandwidth:
            return "--peak-bandwidth"
        return "trace" if self.device and self.device.memory_bandwidth else "datasheet"
