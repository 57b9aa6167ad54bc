"""The names of the files that a process writes, which keep the ranks of a job apart."""

from __future__ import annotations

import os
from pathlib import Path

import torch


def output_path(template: str, cycle: int = 0) -> Path:
    """Fills in `{rank}`, `{pid}` and `{cycle}`. On rank 1, a plain `trace.json.gz` becomes `trace.rank1.json.gz`."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank, ranks = str(torch.distributed.get_rank()), str(torch.distributed.get_world_size())
    else:
        rank, ranks = os.environ.get("RANK", "0"), os.environ.get("WORLD_SIZE", "1")
    extra = ""
    if (ranks != "1" or rank != "0") and "{rank}" not in template and "{pid}" not in template:
        extra += f".rank{rank}"
    if cycle and "{cycle}" not in template:
        extra += f".cycle{cycle}"
    path = Path(template.replace("{rank}", rank).replace("{pid}", str(os.getpid())).replace("{cycle}", str(cycle)))
    ending = next((end for end in (".json.gz", ".json.zst", ".json", ".gz", ".zst") if path.name.endswith(end)), "")
    return path.with_name(path.name.removesuffix(ending) + extra + ending)
