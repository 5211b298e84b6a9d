"""Other kernels and processors than this machine's, under qemu."""

import json
import re
import tarfile

import pytest

from harness.process import ROOT, run
from harness.vm import run_in_vm

pytestmark = [pytest.mark.extended, pytest.mark.timeout(3600)]

ARM64_VM = ROOT / "tools/vm/arm64.sh"

# Reading, kills, writing, and what the first release left on a disk.
ON_AN_OLD_KERNEL = [
    "e2e/mount/test_mount.py::test_a_restart_is_warm",
    "e2e/mount/test_mount.py::test_random_trees_and_reads_match_the_origin",
    "e2e/mount/test_mount.py::test_a_mapping_without_read_ahead_gives_the_right_pages",
    "e2e/mount/test_handover.py::test_readers_see_no_error_through_kills[25-auto]",
    "e2e/mount/test_handover.py::test_a_read_that_waits_for_the_origin_outlives_its_server",
    "e2e/mount/test_handover.py::test_mappings_and_locks_outlive_forks_and_kills",
    "e2e/write/test_faults.py::test_nothing_that_was_closed_is_lost_or_torn_by_kills",
    "e2e/write/test_unsent.py::test_an_orderly_stop_sends_open_files_and_mapped_pages",
    "e2e/compat/test_saved_state.py",
]


def test_mounts_work_on_linux_5_10(tmp_path):
    command = ["pytest", "-p", "no:cacheprovider", "-m", "not extended and not soak", "--verbose"]
    output = run_in_vm("bullseye", tmp_path, [*command, *ON_AN_OLD_KERNEL], timeout=3500)
    print(output)
    assert "kernel 5.10." in output
    assert "exit status 0" in output


def test_the_unit_tests_pass_on_arm64_with_64_kib_pages():
    run(ROOT / "scripts/build.sh", "arm64", "all", timeout=3000)
    memory = run(ARM64_VM, "cat", "/proc/self/smaps", timeout=3000).stdout
    assert set(re.findall(r"KernelPageSize: +(\d+) kB", memory)) == {"64"}
    programs = sorted((ROOT / "build-arm64/test").glob("*_test"))
    assert {p.name for p in programs} == {p.name for p in (ROOT / "build/test").glob("*_test")}
    cases = "~[real]~[minio]~[.]"  # That machine has no servers.
    results = {p.name: run(ARM64_VM, p, cases, check=False, timeout=900) for p in programs}
    failed = {name: r.stdout + r.stderr for name, r in results.items() if r.returncode != 0}
    print(*failed.values())
    assert list(failed) == []


def test_the_image_builds_for_arm64(tmp_path):
    run(ROOT / "scripts/build.sh", "arm64", "warmset", timeout=3000)
    run(ROOT / "tools/vm/arm64_image.sh", tmp_path / "image.tar", timeout=3500)
    with tarfile.open(tmp_path / "image.tar") as archive:
        (manifest,) = json.load(archive.extractfile("manifest.json"))
        assert json.load(archive.extractfile(manifest["Config"]))["architecture"] == "arm64"
