"""What is measured. A new row is a line in ROWS."""

import dataclasses

from harness.content import small_files


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    sizes: dict[str, int]  # The files that it reads.
    from_ram: bool  # Otherwise their data is dropped from the page cache before each turn.
    target: float | None  # The least share of the local disk's rate.
    threads: int = 8
    passes: int = 1  # Several, where one would be over too soon to time.


_4KB = small_files(20_000, 4096, "4k")
_110KB = small_files(5_000, 110_000, "110k")
_LARGE = {"large.bin": 1 << 30}

ROWS = [
    Row("4 KB, shuffled, from RAM", _4KB, from_ram=True, target=0.7, passes=20),
    Row("110 KB, shuffled, from RAM", _110KB, from_ram=True, target=0.7, passes=20),
    Row("4 KB, shuffled, from SSD", _4KB, from_ram=False, target=0.45),
    Row("110 KB, shuffled, from SSD", _110KB, from_ram=False, target=0.45),
    Row("1 GiB, in order, from SSD", _LARGE, from_ram=False, target=None, threads=1),
]
