"""Running programs, and waiting for things, always with a deadline."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]
WARMSET = Path(os.environ.get("WARMSET_PROGRAM", ROOT / "build/warmset"))

T = TypeVar("T")
Result = subprocess.CompletedProcess[str]


class CommandError(RuntimeError):
    """A program failed. The message has its command line and output."""

    def __init__(self, result: Result) -> None:
        command = shlex.join(result.args)
        super().__init__(
            f"{command} exited with {result.returncode}\n{result.stdout}{result.stderr}"
        )
        self.last_line = result.stderr.strip().rpartition("\n")[2]


def run(
    *command: str | Path,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    check: bool = True,
    timeout: float = 300,
) -> Result:
    """Runs a program to its end, and captures its output. `env` replaces the environment."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words, input=stdin, env=env, capture_output=True, errors="replace", timeout=timeout
    )
    if check and result.returncode != 0:
        raise CommandError(result)
    return result


def run_main(main: Callable[[], None]) -> None:
    """Runs a ./dev command. SIGTERM triggers cleanup, and an expected error prints no traceback."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
    except (RuntimeError, TimeoutError, subprocess.SubprocessError) as error:
        sys.exit("\n".join([f"dev: {error}", *getattr(error, "__notes__", [])]))


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = 120) -> T:
    """Calls `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:.0f} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
    return value


def children_of(parent: int, command_prefix: bytes) -> list[int]:
    """Like pgrep, but starts no process, which would close files that other threads are writing.

    Such a close uploads the half-written file, if the server has restarted since the open.
    """
    children = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            is_child = int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == parent
            if is_child and (process / "cmdline").read_bytes().startswith(command_prefix):
                children.append(int(process.name))
    return children


def memory_mib(pid: int, field: str) -> float:
    """`field` names a line of /proc/PID/status, such as VmHWM."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def free_port() -> int:
    """A port on loopback that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Watchdog:
    """Runs a clean-up command if this process dies, or `timeout` passes, before `cancel`.

    It is a process of its own, since a thread stuck on a FUSE mount may hold the interpreter lock.
    """

    def __init__(self, *command: str | Path, timeout: float | None = None) -> None:
        limit = f"-t {timeout}" if timeout else ""
        self._process = subprocess.Popen(
            ["bash", "-c", f'read -r {limit} || exec "$@"', "watchdog", *map(str, command)],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    def cancel(self) -> None:
        if self._process.poll() is None:
            self._process.communicate(b"\n")


def as_user(uid: int, action: Callable[[], object], groups: Sequence[int] = ()) -> int:
    """Runs `action` in a child of that user. Returns 0, or the errno that it raised."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    code = 255
    try:
        os.setgroups(groups)
        os.setgid(uid)
        os.setuid(uid)
        action()
        code = 0
    except OSError as error:
        code = error.errno or code
    finally:
        os._exit(code)
