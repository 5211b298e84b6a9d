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
        """As a chart names an image."""
        repository, tag = self.name.split(":")
        return {"repository": repository, "tag": tag}


@functools.cache
def _build(*args: str) -> Image:
    output = subprocess.check_output([ROOT / "scripts/image.sh", *args], text=True, timeout=2400)
    name, archive = output.strip().split(" ", 1)
    return Image(name, Path(archive))


def warmset_image(variant: str = "a") -> Image:
    """Holds build/warmset. Another `variant` is another image of it, to upgrade to."""
    return _build("warmset", variant)


def provisioner_image() -> Image:
    return _build("provisioner")


def reader_image() -> Image:
    """Has a shell, and python3 with `lmdb`, `harness.content` and `harness.epochs`."""
    return _build("reader")
