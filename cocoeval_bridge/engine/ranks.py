"""Gathering from the processes of a distributed run, which torch calls ranks."""

from typing import Any

import torch


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def from_all_ranks(own: Any) -> list[Any]:
    ranks: list[Any] = [None] * torch.distributed.get_world_size()
    with torch.inference_mode(False):  # gloo fills its buffers from its own thread, which is not in that mode
        torch.distributed.all_gather_object(ranks, own)
    return ranks
