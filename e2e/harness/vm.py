"""Virtual machines with Debian's kernels; see tools/vm/vm.sh."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.process import ROOT, run

VM = ROOT / "tools/vm/vm.sh"


def write_services(root: Path, services: Mapping[str, str]) -> None:
    """Makes the machine with this root start the services. Each value is the rest of its unit."""
    units = root / "etc/systemd/system"
    units.mkdir(parents=True)
    names = " ".join(f"{name}.service" for name in services)
    (units / "test.target").write_text(f"[Unit]\nWants=systemd-journald.service {names}\n")
    for name, text in services.items():
        header = "[Unit]\nDefaultDependencies=no\n"
        (units / f"{name}.service").write_text(f"{header}{text}\nStandardOutput=tty\n")


def run_in_vm(suite: str, directory: Path, command: Sequence[str], timeout: float) -> str:
    """Runs `command` in the checkout, with the development tools. Returns the console's output."""
    root = directory / "root"
    write_services(root, {"test": "[Service]\nExecStart=/bin/bash /test.sh"})
    (root / "test.sh").write_text(f"""
        export HOME=/root XDG_CACHE_HOME={shlex.quote(os.path.dirname(os.environ["WARMSET_CACHE"]))}
        cd {shlex.quote(str(ROOT))} && source scripts/env.sh
        modprobe fuse && chmod 666 /dev/fuse
        echo "kernel $(uname -r)"
        {shlex.join(command)}
        echo "exit status $?"
        systemctl poweroff --force --force
    """)
    return run(VM, suite, root, timeout=timeout).stdout
