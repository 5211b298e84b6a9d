"""Killing a mount's server repeatedly, while a test uses the mount."""

import contextlib
import os
import random
import select
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from harness.mount import Mount


def kill_server(volume: Mount) -> float:
    """Kills the server, and returns the seconds until its replacement replied."""
    server = os.pidfd_open(volume.server_pid())
    began = time.monotonic()
    signal.pidfd_send_signal(server, signal.SIGKILL)
    if not select.select([server], [], [], 60)[0]:
        raise TimeoutError("the server outlived SIGKILL")
    os.close(server)
    os.statvfs(volume.path)  # The kernel never answers this from a cache.
    return time.monotonic() - began


@contextlib.contextmanager
def kills(volume: Mount, seed: int, max_interval: float) -> Iterator[list[float]]:
    """Kills the server at random intervals during the block, and yields the list of pauses."""
    done = threading.Event()
    rng = random.Random(seed)
    pauses: list[float] = []

    def keep_killing() -> None:
        while not done.wait(rng.uniform(0, max_interval)):
            pauses.append(kill_server(volume))

    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(keep_killing)
        try:
            yield pauses
        finally:
            done.set()
        killing.result()
