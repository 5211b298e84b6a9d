"""The code blocks of the README and the docs, so that tests run what a reader would paste."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from harness.process import ROOT, run
from harness.servers.minio import Bucket, Minio


def blocks(page: str) -> list[str]:
    """The code blocks of `page`, which is a path in the repository."""
    return re.findall(r"^```\w*\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)


def block(page: str, words: str) -> str:
    """The first block that has `words`."""
    for text in blocks(page):
        if words in text:
            return text
    raise LookupError(f"{page} has no code block with {words!r}")


def substitute(text: str, replacements: Mapping[str, str]) -> str:
    """Replaces text. Each key must occur, so that an edit of the page cannot weaken a test."""
    for old, new in replacements.items():
        if old not in text:
            raise LookupError(f"{old!r} is not in:\n{text}")
        text = text.replace(old, new)
    return text


def paste(script: str, env: Mapping[str, str], directory: Path = ROOT) -> str:
    """Runs `script` in `directory`, up to its first failure, and returns its output."""
    shell = ["env", "--chdir", str(directory), "bash", "-euo", "pipefail", "-c", script]
    return run("timeout", "--verbose", "280", *shell, env=os.environ | dict(env)).stdout


def bucket(minio: Minio, name: str) -> Bucket:
    """A bucket that the docs use by name. Tests share it, so it may already exist."""
    with contextlib.suppress(minio.client.exceptions.BucketAlreadyOwnedByYou):
        minio.bucket(name)
    return Bucket(minio.client, name)
