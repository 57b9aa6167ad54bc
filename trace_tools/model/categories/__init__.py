"""The kind of work that a kernel does, from its name and, where that is known, its op."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from trace_tools.model.categories.communication import communicates
from trace_tools.model.categories.rules import ATEN_RULES, KERNEL_RULES, LAST_RULES
from trace_tools.model.categories.words import first_fit, spell
from trace_tools.model.kernel_names import parse_name, short_name
from trace_tools.util.errors import InputError

CATEGORIES = (
    *("gemm", "attention", "moe", "convolution", "normalization", "elementwise", "reduction", "indexing"),
    *("sampling", "optimizer", "communication", "copy", "other"),
)
COMMUNICATION = "communication"
COPY = "copy"
OTHER = "other"
#: The kinds of GPU event that are no computation.
COPY_KINDS = ("memcpy", "memset")

_OPERATOR = re.compile(r"(\w+)::(\w+)(?:\.\w+)?")
#: In the name of a library's own op, as in `apply_fp8_linear`, such a word may describe only a part of the work.
_MAY_BE_A_DETAIL = ("elementwise", "copy", "reduction")
#: DeepGEMM has one kernel for dense products and for the experts'. Its `GemmType` is 0 or 4 for the dense ones.
_GROUPED_BY_EXPERT = re.compile(r"(?:deep_gemm|dpsk::gemm)(?:::GemmType\)|.{0,2000}8GemmTypeE)[12356]")


class UserRule(NamedTuple):
    category: str
    #: Shell-style, for a kernel's whole name or its short one. Without wildcards, it may be any part of the name.
    pattern: str

    @staticmethod
    def parse(text: str) -> UserRule:
        name, _, pattern = text.partition("=")
        if not name.strip() or not pattern:
            raise InputError("--category", f"{text!r} is not NAME=PATTERN", "Write it as in 'attention=*my_attn*'")
        return UserRule(name.strip(), pattern)

    def fits(self, kernel: str) -> bool:
        return self.pattern in kernel or any(
            fnmatch.fnmatchcase(name, self.pattern) for name in (kernel, short_name(kernel))
        )


def category(kernel: str, op: str | None = None, user_rules: Sequence[UserRule] = ()) -> str:
    """The user's rules come first, then communication, which only a name shows, then the op, then the name."""
    if chosen := by_user(kernel, user_rules):
        return chosen
    if communicates(kernel):
        return COMMUNICATION
    by_name = _by_name(kernel)
    operator = _OPERATOR.fullmatch(op or "")
    if operator and operator[1] == "aten":
        return first_fit(ATEN_RULES, spell([operator[2]])) or by_name or OTHER
    if operator and (by_op := first_fit(KERNEL_RULES, spell([operator[2]]))) and by_op not in _MAY_BE_A_DETAIL:
        return by_op
    # An autograd function such as `_LayerNormLinear` may run kernels of several kinds, so it is the weaker evidence.
    return by_name or (op and _by_name(op)) or OTHER


@functools.lru_cache(maxsize=1 << 14)
def event_category(kind: str, name: str, op: str | None = None, user_rules: tuple[UserRule, ...] = ()) -> str:
    """The same for any GPU event. A copy or a memset is `copy`, whichever op made it.

    A replay that was timed as a whole is `other`.
    """
    if kind == "kernel":
        return category(name, op, user_rules)
    return by_user(name, user_rules) or (COPY if kind in COPY_KINDS else OTHER)


def by_user(kernel: str, user_rules: Sequence[UserRule]) -> str | None:
    return next((rule.category for rule in user_rules if rule.fits(kernel)), None)


def _by_name(kernel: str) -> str | None:
    if "GemmType" in kernel and _GROUPED_BY_EXPERT.search(kernel[:4096]):
        return "moe"
    scopes, function, arguments = parse_name(kernel)
    words = dict.fromkeys(re.findall(r"[A-Za-z]\w*", arguments))
    return first_fit(KERNEL_RULES + LAST_RULES, spell([*scopes, function, *words]))
