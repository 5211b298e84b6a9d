"""Container images, which scripts/image.sh builds and caches."""

import dataclasses
import functools
import subprocess
from pathlib import Path

from harness.process import ROOT


@dataclasses.dataclass(frozen=True)
class Image:
    name: str  # repository:tag
    archive: Path

    def values(self) -> dict[str, str]:
        """The image as chart values."""
        repository, tag = self.name.split(":")
        return {"repository": repository, "tag": tag}


@functools.cache
def _script(*args: str) -> str:
    command = [str(ROOT / "scripts/image.sh"), *args]
    return subprocess.check_output(command, text=True, timeout=2400).strip()


def _build(*args: str) -> Image:
    name, archive = _script(*args).split(" ", 1)
    return Image(name, Path(archive))


def warmset_image(variant: str = "a") -> Image:
    """The image with build/warmset. Each `variant` has its own tag, for upgrade tests."""
    return _build("warmset", variant)


def provisioner_image() -> Image:
    return _build("provisioner")


def resizer_image() -> Image:
    return _build("resizer")


def csi_sanity() -> Path:
    """The path of csi-sanity, which is compiled together with the provisioner and the resizer."""
    return Path(_script("sanity"))


def reader_image() -> Image:
    """Has a shell, and python3 with `lmdb`, `harness.content` and `harness.epochs`."""
    return _build("reader")
