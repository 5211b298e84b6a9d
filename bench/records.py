"""records.py DIRECTORY SECONDS SEED READAHEAD: eight processes read an LMDB's records at random.

Prints the bytes that they read. Each checks its first record.
"""

import multiprocessing
import random
import sys
import time

import lmdb

from harness.content import content


def _read(directory: str, seconds: float, seed: int, readahead: bool) -> int:
    rng = random.Random(seed)
    total = 0
    with (
        lmdb.open(directory, readonly=True, lock=False, readahead=readahead) as db,
        db.begin() as view,
    ):
        records = db.stat()["entries"]
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            value = view.get(b"%08d" % (record := rng.randrange(records))) or b""
            if total == 0 and value != content(str(record), len(value)):
                raise ValueError(f"record {record} is wrong")
            total += len(value)
    return total


if __name__ == "__main__":
    directory, seconds, seed, readahead = sys.argv[1:]
    work = [(directory, float(seconds), 8 * int(seed) + n, readahead == "1") for n in range(8)]
    with multiprocessing.Pool(len(work)) as pool:
        print(sum(pool.starmap(_read, work, chunksize=1)))
