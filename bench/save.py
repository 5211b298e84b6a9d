"""save.py torch.save|safetensors|distributed DIRECTORY

Saves 1 GiB of tensors with a real library. Prints the bytes, and the seconds that the call took.
"""

import sys
import tempfile
import time
import warnings
from typing import Any

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp

_TENSORS = 64
_TENSOR_BYTES = 16 << 20


def save(library: str, tensors: dict[str, Any], directory: str) -> None:
    if library == "torch.save":
        torch.save(tensors, f"{directory}/model.pt")
    elif library == "safetensors":
        safetensors.torch.save_file(tensors, f"{directory}/model.safetensors")
    else:
        dcp.save(tensors, checkpoint_id=directory, no_dist=True)


def main(library: str, directory: str) -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as local:  # Triggers the lazy imports.
        save(library, {"small": torch.zeros(1)}, local)
    tensor = torch.rand(_TENSOR_BYTES // 4)
    tensors = {f"layers.{number}": tensor.clone() for number in range(_TENSORS)}
    began = time.monotonic()
    save(library, tensors, directory)
    print(_TENSORS * _TENSOR_BYTES, time.monotonic() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
