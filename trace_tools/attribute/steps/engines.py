"""The ranges that vLLM and SGLang put around each step, and what their names say of the batch.

execute_new_2_cached_30                                         vLLM, at first: new and running requests
execute_context_2(900)_generation_30(30)                        later: requests (tokens) in prefill and in decode
execute_930_context_2(sq900sk900...)_generation_30(sq30sk...)   with detailed annotations, also in SGLang
step[DECODE bs=32], step[EXTEND bs=2 toks=900], step[idle]      SGLang, at first in lower case
step[DRAFT_LOOP raw_bs=3 bs=4 topk=1]                           SGLang's draft model, within a step
"""

from __future__ import annotations

import re
from typing import NamedTuple

_COUNT = r"(\d{1,9})"
_TOKENS = rf"(?:\((?:(?:sq)?{_COUNT})?[^()]*\))?"
_NEW_AND_CACHED = re.compile(rf"execute_new_{_COUNT}_cached_{_COUNT}")
_CONTEXT_AND_GENERATION = re.compile(
    rf"execute_(?:\d+_)?context_{_COUNT}{_TOKENS}_generation_{_COUNT}{_TOKENS}(?:[_ ].*)?"
)
_SGLANG = re.compile(rf"step\[([A-Za-z]\w*)(?: (?:raw_)?bs={_COUNT}(?: .*)?)?\]")
_SGLANG_TOKENS = re.compile(rf" (?:toks|ext|dec)={_COUNT}")
_SGLANG_KINDS = {
    **dict.fromkeys(("EXTEND", "PREFILL", "SPLIT_PREFILL", "DLLM_EXTEND"), "prefill"),
    **dict.fromkeys(("DECODE", "TARGET_VERIFY", "VERIFY"), "decode"),
    "MIXED": "mixed",
    **dict.fromkeys(("IDLE", "PREBUILT"), "idle"),
}
#: In speculative decoding a small model runs before or after the real one, as part of the same step.
DRAFT = "draft"
DUMMY = "dummy"


class EngineBatch(NamedTuple):
    #: `prefill`, `decode` or `mixed`; or `idle` or `dummy` for a step without requests.
    kind: str
    #: The number of requests.
    size: int
    #: How many tokens the model is run on, or 0 where the name does not say.
    tokens: int = 0

    @property
    def title(self) -> str:
        return f"{self.kind} bs={self.size}" if self.size else self.kind


def parse_batch(name: str) -> EngineBatch | None:
    if found := _NEW_AND_CACHED.fullmatch(name):
        return _vllm_batch(int(found[1]), int(found[2]), 0)
    if found := _CONTEXT_AND_GENERATION.fullmatch(name):
        prefills, prefill_tokens, decodes, decode_tokens = (int(number or 0) for number in found.groups())
        return _vllm_batch(prefills, decodes, prefill_tokens + decode_tokens)
    if found := _SGLANG.fullmatch(name):
        mode = found[1].upper()
        known = DRAFT if mode.startswith("DRAFT") else _SGLANG_KINDS.get(mode)
        if known == "idle" or found[2]:
            size, tokens = int(found[2] or 0), sum(map(int, _SGLANG_TOKENS.findall(name)))
            return EngineBatch(known or mode.lower(), size, tokens or (size if mode == "DECODE" else 0))
    return None


def _vllm_batch(prefills: int, decodes: int, tokens: int) -> EngineBatch:
    kind = "mixed" if prefills and decodes else "prefill" if prefills else "decode" if decodes else "idle"
    return EngineBatch(kind, prefills + decodes, tokens)


def is_engine_range(name: str) -> bool:
    return name.startswith(("execute_", "step[")) and parse_batch(name) is not None
