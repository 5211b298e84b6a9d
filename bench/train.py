"""One epoch of a PyTorch DataLoader that decodes JPEGs, for a step of fixed length.

    train.py DIRECTORY|HOST:PORT SEED
    train.py --make DIRECTORY

It prints the bytes that it read, the seconds that it took, and how many of them the step was busy.
The step sleeps, like a program that waits for its GPU. It runs in the Python of
tools/conda-bench.txt.
"""

import functools
import http.client
import io
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.utils.data
from PIL import Image

_NAMES = [f"class{n % 20:02}/{n:05}.jpg" for n in range(1920)]
_BATCH = 32
_WORKERS = 4
_STEP_SECONDS = 0.08


def _make(directory: Path) -> None:
    """About 110 KB each, like ImageNet's."""
    for name in _NAMES:
        (directory / name).parent.mkdir(exist_ok=True)
        noise = Image.frombytes("RGB", (250, 188), os.urandom(250 * 188 * 3))
        noise.resize((500, 375)).save(directory / name, quality=88)


@functools.cache
def _connection(address: str) -> http.client.HTTPConnection:
    """One for each worker. This is the cheapest possible client: it signs nothing."""
    return http.client.HTTPConnection(address)


class _Images:
    def __init__(self, source: str) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(_NAMES)

    def __getitem__(self, n: int) -> tuple[Any, int]:
        if self._source.startswith("/"):
            data = Path(self._source, _NAMES[n]).read_bytes()
        else:
            _connection(self._source).request("GET", f"/bench/{_NAMES[n]}")
            data = _connection(self._source).getresponse().read()
        pixels = Image.open(io.BytesIO(data)).crop((0, 0, 224, 224)).tobytes()
        return torch.frombuffer(bytearray(pixels), dtype=torch.uint8), len(data)


def _train(source: str, seed: int) -> None:
    torch.manual_seed(seed)
    loader = torch.utils.data.DataLoader(_Images(source), _BATCH, True, num_workers=_WORKERS)
    total = 0
    began = time.monotonic()
    for _, sizes in loader:
        total += int(sizes.sum())
        time.sleep(_STEP_SECONDS)
    print(total, time.monotonic() - began, len(loader) * _STEP_SECONDS)


if __name__ == "__main__":
    if sys.argv[1] == "--make":
        _make(Path(sys.argv[2]))
    else:
        _train(sys.argv[1], int(sys.argv[2]))
