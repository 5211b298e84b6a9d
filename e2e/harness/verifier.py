"""A job that never ends: it keeps files open, and verifies them over and over, in three ways.

It runs in a reader pod, with a claim of FILES at /data, its directory `sub` as a subPath at /sub, and
a directory for its logs at /out. Each way has a process, and a log with a line for each pass: when it
began, and how long it took. Whatever goes wrong ends up in /out/errors.
"""

import mmap
import multiprocessing
import multiprocessing.connection
import os
import sys
import time

from harness.content import content

WAYS = ("read", "mmap", "subpath")
SIZE = 300_000
# The subPath's file has the same name as one in the root, and other bytes.
FILES = dict.fromkeys(("same.bin", "mapped.bin", "sub/same.bin"), SIZE)

_PATHS = {"read": "/data/same.bin", "mmap": "/data/mapped.bin", "subpath": "/sub/same.bin"}


def _verify(way: str) -> None:
    expected = content(_PATHS[way].removeprefix("/data").lstrip("/"), SIZE)
    descriptor = os.open(_PATHS[way], os.O_RDONLY)
    mapping = mmap.mmap(descriptor, SIZE, prot=mmap.PROT_READ)
    with open(f"/out/{way}", "a", buffering=1) as log:
        while True:
            # Out of the page cache, so that the server has to answer.
            mapping.madvise(mmap.MADV_DONTNEED)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            began = time.time()
            if (mapping[:] if way == "mmap" else os.pread(descriptor, SIZE + 1, 0)) != expected:
                sys.exit(f"{way}: wrong bytes")
            print(began, time.time() - began, file=log)
            time.sleep(0.03)


def _main() -> None:
    os.dup2(os.open("/out/errors", os.O_WRONLY | os.O_CREAT | os.O_APPEND), sys.stderr.fileno())
    readers = [multiprocessing.Process(target=_verify, args=[way], daemon=True) for way in WAYS]
    for reader in readers:
        reader.start()
    multiprocessing.connection.wait([reader.sentinel for reader in readers])
    sys.exit(f"a reader has ended: {readers}")


if __name__ == "__main__":
    _main()
