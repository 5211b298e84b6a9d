"""One of two ranks that overwrite a torch.distributed.checkpoint, or a process that checks it.

    distributed_checkpoint.py save DIRECTORY RANK RENDEZVOUS_FILE
    distributed_checkpoint.py load DIRECTORY

It acts once for each step number on standard input, and then prints that number.
"""

import sys
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

RANKS = 2


def shard(step: int, rank: int) -> Any:
    """Of one size at every step, so that only its contents tell the steps apart."""
    return torch.rand(500_000, generator=torch.Generator().manual_seed(step * RANKS + rank))


def load(directory: str, step: int) -> None:
    expected = {f"shard{rank}": shard(step, rank) for rank in range(RANKS)}
    loaded = {name: torch.zeros_like(tensor) for name, tensor in expected.items()}
    dcp.load(loaded, checkpoint_id=directory, no_dist=True)
    torch.testing.assert_close(loaded, expected, rtol=0, atol=0)


def main(action: str, directory: str, rank: str = "", rendezvous: str = "") -> None:
    if action == "save":
        torch.distributed.init_process_group(
            "gloo", f"file://{rendezvous}", rank=int(rank), world_size=RANKS
        )
    for step in map(int, sys.stdin):
        if action == "save":
            dcp.save({f"shard{rank}": shard(step, int(rank))}, checkpoint_id=directory)
        else:
            load(directory, step)
        print(step, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
