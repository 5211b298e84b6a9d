"""Mounts on a plain host: from fstab, from the systemd unit, and for other users."""

import json
import os
import shlex
import signal
import socket
import struct
import subprocess
import threading
from string import Template

import pytest

from harness.host import NOBODY, Host
from harness.process import ROOT, wait_for

UNIT = "/usr/lib/systemd/system/warmset@.service"
STRANGER = 4321


def as_lines(variables):
    return "".join(f"{name}={value}\n" for name, value in variables.items())


@pytest.fixture
def credentials(minio, proxy):
    return {"AWS_ENDPOINT_URL": proxy.endpoint, **minio.credentials}


@pytest.fixture
def host(tmp_path, bucket, credentials):
    """Has warmset installed, the directory /mnt/data, and credentials in /etc/warmset/keys."""
    bucket.put("p/a", b"data")
    machine = Host(tmp_path)
    try:
        machine.run("cmake", "--install", ROOT / "build", "--prefix", "/usr")
        machine.write("/etc/warmset/keys", as_lines(credentials), mode=0o600)
        machine.path("/mnt/data").mkdir()
        yield machine
    finally:
        machine.close()


def fstab(host, source, options):
    host.write("/etc/fstab", f"{source} /mnt/data warmset {options} 0 0\n")


def status(host):
    return json.loads(host.run("warmset", "status", "/mnt/data", "--json").stdout)


def read(host, path="/mnt/data/a", user=0):
    result = host.run("cat", path, user=user, check=False)
    return result.stdout + result.stderr


def test_mount_all_returns_once_mounted_and_umount_ends_it(host, bucket, credentials):
    options = 'defaults,_netdev,nofail,x-systemd.mount-timeout=2min,always-fresh="*.py,*.yaml"'
    source = bucket.url("p").replace("s3://", "S3A://")  # Not its normal form.
    fstab(host, source, f"{options},env-file=/etc/warmset/keys,cache-size=1Gi,uid=77")
    assert host.run("mount", "-a").stderr == ""
    assert host.mounts() == ["/mnt/data"]
    assert read(host) == "data"
    assert host.run("stat", "-c%u", "/mnt/data/a").stdout == "77\n"
    [disk] = status(host)["disks"]
    assert disk["path"].startswith("/var/cache/warmset/")
    # The index is charged to the same limit, a moment after the mount.
    assert (1 << 30) - (1 << 20) < disk["capacity_bytes"] <= 1 << 30
    assert credentials["AWS_SECRET_ACCESS_KEY"] not in "".join(host.processes())

    host.run("mount", "-a")
    assert host.mounts() == ["/mnt/data"]
    host.run("umount", "/mnt/data")
    wait_for("its processes to end", lambda: not host.processes())


def test_a_mount_from_fstab_logs_to_syslog(host, bucket):
    fstab(host, bucket.url("p"), "env-file=/etc/warmset/keys")
    with host.listen("/run/syslog") as syslog:
        host.run("mount", "/mnt/data")
        assert b"is mounted on /mnt/data" in syslog.recv(4096)
        [server] = [line.split()[0] for line in host.processes() if line.endswith(" serve")]
        host.run("kill", "-KILL", server)
        wait_for("a line from later on", lambda: b"the server ended" in syslog.recv(4096))
    assert read(host) == "data"


def test_a_mount_is_read_only_without_the_writable_option(host, bucket):
    fstab(host, bucket.url("p"), "rw,env-file=/etc/warmset/keys")
    host.run("mount", "/mnt/data")
    assert "Read-only file system" in host.run("touch", "/mnt/data/b", check=False).stderr
    assert not status(host)["writable"]

    host.run("umount", "/mnt/data")
    wait_for("its processes to end", lambda: not host.processes())
    host.run("mount", "/mnt/data", "-o", "writable")
    host.run("touch", "/mnt/data/b")
    assert "p/b" in bucket.listing()


def test_a_mount_that_fails_says_why_and_leaves_nothing(host, bucket, credentials):
    host.write("/etc/warmset/wrong", as_lines(credentials | {"AWS_SECRET_ACCESS_KEY": "Hunter2"}))
    host.write("/etc/warmset/broken", "A=b\nHunter2\n")
    for options, code, cause in [
        ("nofail,env-file=/etc/warmset/wrong", 32, "(AWS_SECRET_ACCESS_KEY) is wrong"),
        ("env-file=/etc/warmset/broken", 32, "broken: line 2: expected NAME=value"),
        ("env-file=/no/such", 32, "/no/such"),
        ("env-file=/etc/warmset/keys,refesh=never", 32, 'did you mean "refresh"?'),
        ("env-file=/etc/warmset/keys,password=Hunter2", 32, 'unknown key "password"'),
        ("cache_size=1Gi", 1, 'did you mean "cache-size"?'),
        ("writeable", 1, 'did you mean "writable"?'),
        ("writable=false", 1, "writable takes no value"),
        ("ro,writable", 1, "contradict"),
        ("ro,scratch=1Gi", 1, "contradict"),
        ("noexec", 1, "noexec is not supported"),
    ]:
        command = ["mount", "-t", "warmset", bucket.url("p"), "/mnt/data", "-o", options]
        result = host.run(*command, check=False)
        assert (result.returncode, cause in result.stderr) == (code, True), result.stderr
        assert "Hunter2" not in result.stderr
        assert not host.mounts()
        wait_for("its processes to end", lambda: not host.processes())


def test_an_interrupted_mount_does_not_appear_later(host, bucket, proxy):
    fstab(host, bucket.url("p"), "env-file=/etc/warmset/keys")
    asked, released = threading.Event(), threading.Event()
    proxy.hook = lambda request: asked.set() or (released.wait(120) and None)
    with subprocess.Popen(host.command("mount", "/mnt/data"), env=host.environment()) as mounting:
        assert asked.wait(120)
        helper = host.run("pgrep", "--oldest", "--exact", "warmset").stdout.strip()
        host.run("kill", helper)
        assert mounting.wait(120) != 0
    released.set()
    wait_for("its processes to end", lambda: not host.processes())
    assert not host.mounts()


def test_other_users_get_what_the_modes_allow(host, bucket):
    fstab(host, bucket.url("p"), f"env-file=/etc/warmset/keys,gid={NOBODY},file-mode=0440")
    host.run("mount", "/mnt/data")
    assert read(host, user=NOBODY) == "data"
    assert "Permission denied" in read(host, user=STRANGER)


def test_a_users_mount_is_private_unless_others_are_allowed(host, bucket, credentials):
    host.write("/mnt/home/keys", as_lines(credentials), mode=0o600, owner=NOBODY)
    host.run("chown", str(NOBODY), "/mnt/home", "/mnt/data")
    host.write("/etc/fuse.conf", "")
    options = "noauto,user,exec,writable,env-file=/mnt/home/keys,cache-dir=/mnt/home/cache"
    fstab(host, bucket.url("p"), options)
    host.run("mount", "/mnt/data", user=NOBODY)
    assert read(host, user=NOBODY) == "data"
    assert "Permission denied" in read(host, user=STRANGER)
    host.run("sh", "-c", "echo mine >/mnt/data/new", user=NOBODY)
    assert bucket.listing()["p/new"][0] == 5
    host.run("fusermount3", "-u", "/mnt/data", user=NOBODY)
    wait_for("its processes to end", lambda: not host.processes())

    mount = ["warmset", "mount", bucket.url("p"), "/mnt/data", "--env-file", "/mnt/home/keys"]
    mount += ["--allow-other", "--set", f"gid={STRANGER}", "--set", "file-mode=0440"]
    home = {"HOME": "/mnt/home"}
    refused = host.run("timeout", "60", *mount, user=NOBODY, env=home, check=False)
    assert (refused.returncode, "user_allow_other" in refused.stderr) == (1, True)

    host.write("/etc/fuse.conf", "user_allow_other\n")
    serving = subprocess.Popen(host.command(*mount, user=NOBODY), env=host.environment(**home))
    wait_for("the mount", host.mounts)
    assert read(host, user=STRANGER) == "data"
    assert "Permission denied" in read(host, user=STRANGER + 1)
    host.run("fusermount3", "-u", "/mnt/data", user=NOBODY)
    assert serving.wait(120) == 0


def test_a_container_with_the_parent_directory_follows_a_remount(host, bucket):
    """The mounts are those that a runtime makes for a hostPath with HostToContainer."""
    host.run("mount", "--make-shared", "/mnt")
    fstab(host, bucket.url("p"), "env-file=/etc/warmset/keys")
    script = "mount --rbind /mnt /run && echo up && while read -r _; do cat /run/data/a; echo; done"
    command = host.command("unshare", "--mount", "--propagation=slave", "sh", "-c", script)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=host.environment(), **pipes) as container:
        assert container.stdout.readline() == "up\n"
        for text in ["first", "second"]:
            bucket.put("p/a", text.encode())
            host.run("mount", "/mnt/data")
            print(file=container.stdin, flush=True)
            assert container.stdout.readline() == text + "\n"
            host.run("umount", "/mnt/data")
            wait_for("its processes to end", lambda: not host.processes())


def start_unit(host, name, **more):
    """Runs the installed unit's commands as systemd.service(5) says, with /run/notify."""
    text = host.path(UNIT).read_text().replace("%i", name)
    unit = dict(line.split("=", 1) for line in text.splitlines() if line[:1].isalpha())
    assert unit["Type"] == "notify"
    lines = [unit["Environment"], *host.path(unit["EnvironmentFile"]).read_text().splitlines()]
    env = host.environment(NOTIFY_SOCKET="/run/notify", **more)
    env |= dict(line.split("=", 1) for line in lines)

    def expand(command):
        for word in command.split():
            if word.startswith("$") and not word.startswith("${"):
                yield from shlex.split(env.get(word[1:], ""))
            else:
                yield Template(word).substitute(env)

    host.run(*expand(unit["ExecStartPre"].removeprefix("-")), check=False)
    return subprocess.Popen(host.command(*expand(unit["ExecStart"])), env=env)


def await_ready(notify):
    """Waits for READY=1, and returns the sender's PID."""
    message, [(_, _, sender)], _, _ = notify.recvmsg(100, 100)
    assert message == b"READY=1"
    return struct.unpack("3i", sender)[0]


@pytest.fixture
def notify(host):
    with host.listen("/run/notify") as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        yield listener


def test_systemd_finds_no_fault_in_the_unit(host):
    result = host.run("systemd-analyze", "verify", "--recursive-errors=no", "warmset@data.service")
    assert "warmset@" not in result.stdout + result.stderr


def test_the_unit_is_ready_once_mounted_and_starts_again_after_a_kill(
    host, bucket, credentials, notify
):
    settings = {"WARMSET_SOURCE": bucket.url("p"), "WARMSET_DIR": "/mnt/new directory"}
    settings["WARMSET_FLAGS"] = "--cache-size 1Gi --set 'refresh=0 3 * * *'"
    settings["WARMSET_ENV_FILE"] = "/etc/warmset/keys"
    host.write("/etc/warmset/data.env", as_lines(settings))
    for ending, code in [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0)]:
        service = start_unit(host, "data")
        main = await_ready(notify)
        assert read(host, "/mnt/new directory/a") == "data"
        assert credentials["AWS_SECRET_ACCESS_KEY"] not in "".join(host.processes())
        os.kill(main, ending)
        assert service.wait(120) == code
        wait_for("its processes to end", lambda: not host.processes())
    assert not host.mounts()
    assert list(host.path("/var/cache/warmset/mounts").iterdir())


def test_the_unit_is_ready_only_with_a_credentials_file(host, bucket, notify, credentials):
    settings = {"WARMSET_SOURCE": bucket.url("p"), "WARMSET_DIR": "/mnt/data"}
    settings["AWS_ENDPOINT_URL"] = credentials["AWS_ENDPOINT_URL"]
    host.write("/etc/warmset/data.env", as_lines(settings))
    assert start_unit(host, "data").wait(120) == 1
    notify.setblocking(False)
    with pytest.raises(BlockingIOError):
        notify.recv(100)

    notify.settimeout(120)
    service = start_unit(host, "data", WARMSET_ENV_FILE="/etc/warmset/keys")
    await_ready(notify)
    assert read(host) == "data"
    host.run("umount", "/mnt/data")
    assert service.wait(120) == 0
