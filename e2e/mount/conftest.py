"""Fixtures that the tests of mounts share."""

import os
import tempfile
from pathlib import Path

import pytest

from harness.process import run


@pytest.fixture
def public_directory():
    """Unlike tmp_path, other users can reach it."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        yield Path(directory)
        run("umount", "--lazy", directory, check=False)
