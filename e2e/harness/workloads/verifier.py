"""An endless job that keeps files open, and verifies them repeatedly with three I/O patterns.

It runs in a reader pod, with a claim of FILES at /data, the claim's directory `sub` as a subPath at
/sub, and a directory for logs at /out. Each pattern has a process, and a log with the start time
and duration of each pass. Errors go to /out/errors.
"""

import mmap
import multiprocessing
import multiprocessing.connection
import os
import sys
import time

from harness.content import content

PATTERNS = ("read", "mmap", "subpath")
SIZE = 300_000
# The subPath's file has the same name as one in the root, and other bytes.
FILES = dict.fromkeys(("same.bin", "mapped.bin", "sub/same.bin"), SIZE)

_PATHS = {"read": "/data/same.bin", "mmap": "/data/mapped.bin", "subpath": "/sub/same.bin"}


def _verify(pattern: str) -> None:
    expected = content(_PATHS[pattern].removeprefix("/data").lstrip("/"), SIZE)
    descriptor = os.open(_PATHS[pattern], os.O_RDONLY)
    mapping = mmap.mmap(descriptor, SIZE, prot=mmap.PROT_READ)
    with open(f"/out/{pattern}", "a", buffering=1) as log:
        while True:
            # Drop the file from the page cache, so that the read reaches the server.
            mapping.madvise(mmap.MADV_DONTNEED)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            began = time.time()
            if (mapping[:] if pattern == "mmap" else os.pread(descriptor, SIZE + 1, 0)) != expected:
                sys.exit(f"{pattern}: wrong bytes")
            print(began, time.time() - began, file=log)
            time.sleep(0.03)


def _main() -> None:
    os.dup2(os.open("/out/errors", os.O_WRONLY | os.O_CREAT | os.O_APPEND), sys.stderr.fileno())
    readers = [
        multiprocessing.Process(target=_verify, args=[pattern], daemon=True) for pattern in PATTERNS
    ]
    for reader in readers:
        reader.start()
    multiprocessing.connection.wait([reader.sentinel for reader in readers])
    sys.exit(f"a reader has ended: {readers}")


if __name__ == "__main__":
    _main()
