"""The files that are read. Each dataset is made once a run, as a plain directory."""

import dataclasses
import io
import json
import os
import shutil
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path

import lmdb

from harness.content import content, pieces, small_files
from harness.process import run
from systems import program

LMDB_RECORDS = 10_000
LMDB_RECORD_BYTES = 110_000
TREE_FILES = 1_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    write: Callable[[Path], None]
    seeded: Mapping[str, int] | None = None  # Its sizes, if its bytes are `harness.content`'s.
    warm_delay_ms: int = 0  # The origin's latency in the warm rows.


def _seeded(name: str, sizes: Mapping[str, int]) -> Dataset:
    def write(directory: Path) -> None:
        for file, size in sizes.items():
            (directory / file).parent.mkdir(parents=True, exist_ok=True)
            with (directory / file).open("wb") as out:
                out.writelines(pieces(file, size))

    return Dataset(name, write, sizes)


def _copies(name: str, count: int, size: int) -> Dataset:
    """Hard links to one file, so that the origin needs little memory."""

    def write(directory: Path) -> None:
        with (directory / "0000.bin").open("wb") as out:
            out.writelines(pieces(name, size))
        for number in range(1, count):
            os.link(directory / "0000.bin", directory / f"{number:04}.bin")

    return Dataset(name, write)


def _write_weights(directory: Path) -> None:
    """4 GiB in the safetensors format. The tensors' names do not sort as their bytes do."""
    size, count = 64 << 20, 64
    tensors = {
        f"layers.{n}": {"dtype": "U8", "shape": [size], "data_offsets": [n * size, (n + 1) * size]}
        for n in range(count)
    }
    header = json.dumps(tensors).encode().ljust(8184)
    with (directory / "model.safetensors").open("wb") as out:
        out.write(len(header).to_bytes(8, "little") + header)
        out.writelines([content("tensor", size)] * count)


def _write_tar_shards(directory: Path) -> None:
    """48 shards of about 64 MiB, as WebDataset has them."""
    sample = content("sample", 110_000)
    with tarfile.open(directory / "00.tar", "w") as archive:
        for number in range(605):
            member = tarfile.TarInfo(f"{number:06}.bin")
            member.size = len(sample)
            archive.addfile(member, io.BytesIO(sample))
    for number in range(1, 48):
        os.link(directory / "00.tar", directory / f"{number:02}.tar")


def _write_lmdb(directory: Path) -> None:
    with (
        lmdb.open(str(directory), map_size=4 << 30, lock=False) as db,
        db.begin(write=True) as edit,
    ):
        for record in range(LMDB_RECORDS):
            edit.put(b"%08d" % record, content(str(record), LMDB_RECORD_BYTES))


def _write_tree(directory: Path) -> None:
    for part in range(TREE_FILES // 1000):
        (below := directory / f"{part // 100}/{part % 100:02}").mkdir(parents=True)
        for file in range(1000):
            os.mknod(f"{below}/img_{part * 1000 + file:09}.jpg")


def _write_images(directory: Path) -> None:
    run(program("python"), Path(__file__).with_name("train.py"), "--make", directory)


def _write_torch(directory: Path) -> None:
    """Copies PyTorch, with bytecode that ignores modification times, which a bucket loses."""
    installed = run(
        program("python"), "-c", "import torch; print(torch.__path__[0])"
    ).stdout.strip()
    unused = shutil.ignore_patterns("__pycache__", "include", "test", "bin")
    shutil.copytree(installed, directory / "torch", ignore=unused)
    run(
        program("python"), "-m", "compileall", "-q", "--invalidation-mode=unchecked-hash", directory
    )


TINY = _seeded("4k", small_files(20_000, 4096))
MANY_TINY = _seeded("4k-many", small_files(100_000, 4096))
SMALL = _seeded("110k", small_files(5_000, 110_000))
LARGE = _seeded("large", {"large.bin": 2 << 30})
SHARDS = _seeded("shards", {f"shard{n}.tar": 256 << 20 for n in range(8)})
WEIGHTS = Dataset("weights", _write_weights)
TAR_SHARDS = Dataset("tar-shards", _write_tar_shards)
HALF_GIBS = _copies("half-gibs", 8, 512 << 20)
GIBS = _copies("gibs", 8, 1 << 30)
# The mean file sizes of MLPerf Storage's workloads.
UNET3D = _copies("unet3d", 28, 146_600_628)
RESNET50 = _copies("resnet50", 28, 1251 * 114_660)
COSMOFLOW = _copies("cosmoflow", 1500, 2_828_486)
LMDB = Dataset("lmdb", _write_lmdb)
TREE = Dataset("tree", _write_tree)
IMAGES = Dataset("images", _write_images)
TORCH = Dataset("torch", _write_torch, warm_delay_ms=2)
