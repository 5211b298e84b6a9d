"""Killing a mount's server again and again, while something else goes on."""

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
    """Returns the time until the next server answered."""
    server = os.pidfd_open(volume.server_pid())
    began = time.monotonic()
    signal.pidfd_send_signal(server, signal.SIGKILL)
    if not select.select([server], [], [], 60)[0]:
        raise TimeoutError("the server outlived SIGKILL")
    os.close(server)
    os.statvfs(volume.path)  # The kernel never answers this from a cache.
    return time.monotonic() - began


@contextlib.contextmanager
def kills(volume: Mount, seed: int, longest_life: float) -> Iterator[list[float]]:
    """Kills all through the block. The list gains each pause."""
    done = threading.Event()
    chance = random.Random(seed)
    pauses: list[float] = []

    def keep_killing() -> None:
        while not done.wait(chance.uniform(0, longest_life)):
            pauses.append(kill_server(volume))

    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(keep_killing)
        try:
            yield pauses
        finally:
            done.set()
        killing.result()
