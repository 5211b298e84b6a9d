"""Commit c08ba6e itself: its source, program and image, made once under $WARMSET_CACHE."""

import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.kube.chart import Chart
from harness.kube.cluster import Cluster
from harness.kube.images import Image, provisioner_image, resizer_image
from harness.process import ROOT, run

COMMIT = "c08ba6ef23fd847f27445fda52823ff943fc709d"
NAME = COMMIT[:7]


def released_source() -> Path:
    """The commit's files. Raises RuntimeError if this clone does not have the commit."""
    return _once(Path(os.environ["WARMSET_CACHE"], f"release-{NAME}"), _extract)


def released_program() -> Path:
    """The commit's `warmset`. The first call builds it."""
    return _once(released_source() / "build", _build) / "warmset"


def released_image() -> Image:
    """Built by the commit's own script and Dockerfile, so it has the libraries of that time."""
    released_program()
    script = released_source() / "scripts/image.sh"
    name, archive = run(script, "warmset", NAME, timeout=2400).stdout.strip().split(" ", 1)
    return Image(name, Path(archive))


def released_chart(cluster: Cluster, endpoint: str) -> Chart:
    """The commit's chart and image, not yet installed, with `endpoint` as the origin of s3://."""
    image = released_image()
    chart = Chart(cluster, endpoint, released_source() / "charts/warmset", image)
    # A directory of its own, so that the commit finds nothing that a later version wrote.
    state = f"/var/lib/warmset-{NAME}-{os.getpid()}"
    # Not Chart's values, which may come to include some that the commit does not know.
    chart.values = {
        "image": image.values(),
        "provisioner": {"image": provisioner_image().values(), "capacityInterval": "2s"},
        "resizer": {"image": resizer_image().values()},
        "nodes": {"stateDir": state},
        "config": {
            "tiers": [{"name": "disk", "paths": [f"{state}/cache"], "size": "1Gi"}],
            "origins": [{"prefix": "s3://", "endpoint": endpoint, "writable": True}],
        },
    }
    return chart


def _once(directory: Path, make: Callable[[Path], None]) -> Path:
    """Calls `make` unless an earlier call finished. Concurrent callers wait."""
    done = Path(f"{directory}.done")
    directory.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory.exists() and done.exists()):
            done.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            make(directory)
            done.touch()
    return directory


def _extract(directory: Path) -> None:
    if run("git", "-C", ROOT, "cat-file", "-e", f"{COMMIT}^{{commit}}", check=False).returncode:
        raise RuntimeError(
            f"{ROOT} does not have commit {NAME}. "
            "If it is a shallow clone, run `git fetch --unshallow`."
        )
    directory.mkdir()
    with tempfile.NamedTemporaryFile() as archive:
        run("git", "-C", ROOT, "archive", "--output", archive.name, COMMIT)
        run("tar", "--extract", "--file", archive.name, "--directory", directory)


def _build(directory: Path) -> None:
    source = directory.parent
    print(f"dev: building commit {NAME}, which takes some minutes, once", file=sys.stderr)
    # It may need a library that today's build no longer does.
    install = 'cd "$0" && source scripts/env.sh && source scripts/install.sh'
    run("bash", "-ec", f"{install} && install_debian build", source, timeout=1800)
    run("cmake", "-S", source, "-B", directory, "-G", "Ninja", "-DWARMSET_TESTS=OFF")
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
    run("cmake", "--build", directory, "--parallel", jobs, "--target", "warmset", timeout=5400)
