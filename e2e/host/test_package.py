"""Installed from the Debian package, or from a clone, warmset mounts a bucket."""

import re
from pathlib import Path

import pytest

from harness.host import Host
from harness.process import ROOT, run, wait_for

VERSION = re.search(r"project\(warmset VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]


@pytest.fixture
def host(tmp_path):
    machine = Host(tmp_path)
    yield machine
    machine.close()


def check_it_mounts(host, minio, bucket):
    bucket.put("a", b"data")
    host.run("mount", "-t", "tmpfs", "hidden", ROOT)  # Nothing may need the checkout.
    assert host.run("warmset", "--version").stdout == f"warmset {VERSION}\n"
    assert VERSION in host.run("kubectl-warmset", "--version").stdout
    host.path("/mnt/data").mkdir()
    credentials = {"AWS_ENDPOINT_URL": minio.endpoint, **minio.credentials}
    host.run("mount", "-t", "warmset", bucket.url(), "/mnt/data", env=credentials)
    host.run("warmset", "prewarm", "/mnt/data")
    assert host.run("cat", "/mnt/data/a").stdout == "data"
    host.run("umount", "/mnt/data")
    wait_for("its processes to end", lambda: not host.processes())


def packages_of_libraries(program):
    needed = re.findall(r"NEEDED +(\S+)", run("objdump", "-p", program).stdout)
    owners = run("dpkg-query", "--search", *(f"*-linux-gnu/{name}" for name in needed)).stdout
    return {line.partition(":")[0] for line in owners.splitlines()}


def test_the_package_installs_mounts_and_is_removed(host, minio, bucket):
    package = Path(run(ROOT / "dev", "package").stdout.strip())
    assert package.name.startswith(f"warmset_{VERSION}_")
    host.write("/run/warmset.deb", "")
    host.path("/run/warmset.deb").write_bytes(package.read_bytes())
    host.run("dpkg", "--install", "--no-triggers", "/run/warmset.deb")

    depends = run("dpkg-deb", "--field", package, "Depends").stdout
    wanted = packages_of_libraries(host.path("/usr/bin/warmset")) | {"ca-certificates", "fuse3"}
    assert wanted <= {item.split()[0] for item in depends.split(",")}
    files = [
        "/usr/bin/warmset",
        "/usr/lib/systemd/system/warmset@.service",
        "/usr/share/bash-completion/completions/warmset",
        "/usr/share/zsh/vendor-completions/_warmset",
        "/usr/share/doc/warmset/copyright",
    ]
    assert all(host.path(name).stat().st_size for name in files)
    assert "Apache License" in host.path(files[-1]).read_text()
    check_it_mounts(host, minio, bucket)

    host.run("dpkg", "--purge", "--no-triggers", "warmset")
    assert not any(host.path(name).exists() for name in files)


@pytest.mark.timeout(1800)  # With a warm ccache it compiles nothing.
def test_a_clone_builds_installs_and_mounts(tmp_path_factory, request, minio, bucket):
    """The clone is of the last commit."""
    clone = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--depth=1", ROOT.as_uri(), clone)
    run("cmake", "-S", clone, "-B", clone / "build", "-G", "Ninja", "-DWARMSET_TESTS=OFF")
    run("cmake", "--build", clone / "build", timeout=1700)

    host = request.getfixturevalue("host")
    host.run("cmake", "--install", clone / "build")
    host.run("ln", "-s", "/usr/local/sbin/mount.warmset", "/sbin/")
    run("rm", "-rf", clone)
    assert host.path("/usr/local/share/zsh/site-functions/_warmset").exists()
    check_it_mounts(host, minio, bucket)
