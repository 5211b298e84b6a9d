"""`kubectl warmset`, run through the real kubectl."""

import contextlib
import json
import os
import pty
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.process import ROOT, Result, run, wait_for

PLUGIN = ROOT / "build/kubectl-warmset"


class Plugin:
    """Appends `flags` to every command. kubectl sees only the kubeconfig that they name."""

    def __init__(self, home: Path, *flags: str) -> None:
        self._home = home
        self._flags = flags
        self.env = {"PATH": f"{PLUGIN.parent}:{os.environ['PATH']}", "HOME": str(home)}

    def with_flags(self, *flags: str) -> "Plugin":
        return Plugin(self._home, *self._flags, *flags)

    def __call__(self, *args: str, exits: int | None = 0) -> Result:
        result = run("kubectl", "warmset", *args, *self._flags, env=self.env, check=False)
        if exits not in (None, result.returncode):
            output = result.stdout + result.stderr
            raise AssertionError(f"{args} exited with {result.returncode}, not {exits}\n{output}")
        return result

    def json(self, *args: str, exits: int | None = 0) -> Any:
        return json.loads(self(*args, "-o", "json", exits=exits).stdout)

    def on_terminal(self, *args: str, watch: Callable[[bytes], None]) -> tuple[int, str]:
        """Returns the exit code and the output. `watch` gets the output so far as it grows."""
        ours, theirs = pty.openpty()
        command = ["kubectl", "warmset", *args, *self._flags]
        with subprocess.Popen(command, env=self.env, stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            drawn = b""
            with contextlib.suppress(OSError):  # A terminal ends with EIO.
                while piece := os.read(ours, 4096):
                    drawn += piece
                    watch(drawn)
        os.close(ours)
        return process.returncode, drawn.decode()

    def wait_for_problem(self, reason: str, *target: str) -> str:
        """Waits for `doctor` to report the problem, and returns its subjects, cause and fix."""

        def problem() -> str | None:
            result = self("doctor", *target, "-o", "json", exits=None)
            for finding in json.loads(result.stdout)["findings"]:
                if (finding["severity"], finding["reason"]) == ("problem", reason):
                    if result.returncode != 3:
                        raise AssertionError(f"a problem gave the exit code {result.returncode}")
                    return " ".join([*finding["subjects"], finding["cause"], finding["cure"]])
            return None

        try:
            return wait_for(f"the doctor to find {reason}", problem)
        except TimeoutError as error:
            error.add_note(self("doctor", *target, exits=None).stdout)
            raise

    def wait_for_health(self, *target: str) -> None:
        wait_for("no problem", lambda: self("doctor", *target, exits=None).returncode == 0)
