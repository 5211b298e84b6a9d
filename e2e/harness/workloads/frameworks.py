"""Saves, or loads and checks, a checkpoint with the libraries that jobs use.

    frameworks.py save|load DIRECTORY UID

It needs root, and switches to UID before it touches a file in DIRECTORY.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

_INSTALL = """
source scripts/env.sh; source scripts/install.sh
once "$WARMSET_BENCH" create_conda_prefix "$WARMSET_BENCH" tools/conda-bench.txt
more=$WARMSET_BENCH-$(digest tools/requirements-frameworks.txt)
once "$more" "$WARMSET_BENCH/bin/python" -m pip install -q --no-deps --root-user-action=ignore \\
  --disable-pip-version-check --target "$more" -r tools/requirements-frameworks.txt
printf %s "$more"
"""


def install() -> tuple[str, str]:
    """A Python that has PyTorch, and the directory of the other libraries."""
    root = Path(__file__).resolve().parents[3]
    more = subprocess.check_output(["bash", "-euc", _INSTALL], cwd=root, text=True, timeout=1800)
    return f"{os.environ['WARMSET_BENCH']}/bin/python", more


def command(script: str, *args: object) -> list[str]:
    """Runs a script, by default of this directory, offline, in the Python that has PyTorch."""
    python, more = install()
    env = ["env", "-i", f"PYTHONPATH={more}", "HF_HUB_OFFLINE=1", "GLOO_SOCKET_IFNAME=lo"]
    return [*env, python, "-P", str(Path(__file__).parent / script), *map(str, args)]


def run_as(uid: int, action: str, directory: Path) -> None:
    subprocess.run(command("frameworks.py", action, directory, uid), check=True, timeout=600)


def _weights() -> dict[str, Any]:
    import torch

    seeded = torch.Generator().manual_seed(1)
    return {"large": torch.rand(5_000_000, generator=seeded), "small": torch.arange(10.0)}


def save() -> None:
    import h5py
    import safetensors.torch
    import torch
    from torch.utils.tensorboard import SummaryWriter

    weights = _weights()
    os.makedirs("tmp-step")
    torch.save(weights, "tmp-step/model.pt")
    safetensors.torch.save_file(weights, "tmp-step/model.safetensors")
    for mode, name in ("w", "large"), ("a", "small"):
        with h5py.File("tmp-step/model.h5", mode) as file:
            file.create_dataset(name, data=weights[name].numpy(), chunks=True)
    os.rename("tmp-step", "step")
    with SummaryWriter("runs") as writer:
        for step in range(20):
            writer.add_scalar("loss", 1 / (1 + step), step)
            writer.flush()


def load() -> None:
    import h5py
    import safetensors.torch
    import torch
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with h5py.File("step/model.h5", "r") as file:
        from_h5 = {name: torch.from_numpy(file[name][:]) for name in file}
    mapped = torch.load("step/model.pt", mmap=True)
    for loaded in mapped, safetensors.torch.load_file("step/model.safetensors"), from_h5:
        torch.testing.assert_close(loaded, _weights(), rtol=0, atol=0)
    steps = [event.step for event in EventAccumulator("runs").Reload().Scalars("loss")]
    if steps != list(range(20)):
        raise AssertionError(f"TensorBoard has the steps {steps}")


if __name__ == "__main__":
    # Run once as root to trigger all lazy imports, which UID has no permission to read.
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        save()
        load()
    os.chroot(Path(sys.argv[2]).parent)  # It may be in a pod, with no path on the host.
    os.chdir(f"/{Path(sys.argv[2]).name}")
    os.setgroups([])
    os.setgid(int(sys.argv[3]))
    os.setuid(int(sys.argv[3]))
    {"save": save, "load": load}[sys.argv[1]]()
