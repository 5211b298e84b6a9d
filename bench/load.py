"""load.py safetensors|webdataset DIRECTORY SECONDS

Loads a dataset with its own library, for at most SECONDS. Prints the bytes and the seconds.
"""

import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import safetensors
import torch
import webdataset


def tensors(directory: Path) -> Iterator[int]:
    with safetensors.safe_open(directory / "model.safetensors", framework="pt") as file:
        device = torch.empty(64 << 20, dtype=torch.uint8)
        for name in sorted(file.keys()):
            yield device.copy_(file.get_tensor(name)).numel()


def samples(directory: Path) -> Iterator[int]:
    shards = [str(directory / f"{number:02}.tar") for number in range(48)]
    random.Random(1).shuffle(shards)
    for sample in webdataset.WebDataset(shards, shardshuffle=False):
        yield len(sample["bin"])


def main(library: str, directory: str, seconds: str) -> None:
    began, total = time.monotonic(), 0
    for size in {"safetensors": tensors, "webdataset": samples}[library](Path(directory)):
        total += size
        if time.monotonic() > began + float(seconds):
            break
    print(total, time.monotonic() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
