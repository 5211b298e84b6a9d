"""Saves a Hugging Face dataset, or loads it and maps it, which writes cache files beside it.

    dataset_map.py save DIRECTORY
    dataset_map.py map DIRECTORY UID

`map` needs root, switches to UID before it touches DIRECTORY, and prints the sum of a new column.
"""

import importlib
import os
import sys
import tempfile
from pathlib import Path

# A plain import would make mypy check the calls against bench/datasets.py.
datasets = importlib.import_module("datasets")


def save(directory: str) -> None:
    datasets.Dataset.from_dict({"n": list(range(10_000))}).save_to_disk(directory, num_shards=4)


def doubled_sum(directory: str) -> int:
    mapped = datasets.load_from_disk(directory).map(lambda row: {"doubled": 2 * row["n"]})
    return sum(mapped["doubled"])


def map_as(directory: str, uid: str) -> None:
    # Run once as root to trigger all lazy imports, which UID has no permission to read.
    with tempfile.TemporaryDirectory() as local:
        save(local)
        doubled_sum(local)
    os.chroot(Path(directory).parent)  # It may be in a pod, with no path on the host.
    os.chdir("/")
    os.setgroups([])
    os.setgid(int(uid))
    os.setuid(int(uid))
    print(doubled_sum(f"/{Path(directory).name}"))


if __name__ == "__main__":
    if sys.argv[1] == "save":
        save(sys.argv[2])
    else:
        map_as(*sys.argv[2:])
