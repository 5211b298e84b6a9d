"""Ordinary tools on a bucket, and the metadata that they and other clients rely on."""

import base64
import io
import os
import stat
import sys
import tarfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.process import run
from harness.servers.destinations import InBucket, writable_flags
from harness.servers.minio import Minio
from harness.servers.proxy import s3_error
from harness.workloads import frameworks


@pytest.fixture
def destination(bucket, minio):
    return InBucket(bucket, minio.endpoint)


def describe(directory):
    """Each name's type, mode, owner and contents, and a file's time, as scandir shows them."""
    found = {}
    for entry in list(os.scandir(directory)):
        is_link, status = entry.is_symlink(), entry.stat(follow_symlinks=False)
        attributes = status.st_mode, status.st_uid, status.st_gid
        if is_link:
            found[entry.name] = *attributes, os.readlink(entry)
        elif entry.is_dir():
            found[entry.name] = *attributes, describe(entry)
        else:
            found[entry.name] = *attributes, int(status.st_mtime), Path(entry).read_bytes()
    return found


@pytest.fixture
def tree(tmp_path):
    root = tmp_path / "tree"
    (root / "private").mkdir(parents=True, mode=0o750)
    for name, mode in ("run.sh", 0o755), ("private/key", 0o600), ("empty", 0o644):
        (root / name).write_text("" if name == "empty" else name)
        (root / name).chmod(mode)
        os.utime(root / name, (0, 1_500_000_000))
    (root / "link").symlink_to("private/key")
    for path in root.rglob("*"):
        os.lchown(path, 1234, 1235)
    return root


@pytest.mark.parametrize("consistency", ["close-to-open", "listing"])
def test_rsync_on_a_second_node_copies_nothing(writable_mount, tree, consistency):
    run("rsync", "-a", tree, writable_mount().path)
    second = writable_mount("--set", f"consistency={consistency}")
    assert describe(second.path / "tree") == describe(tree)
    second.command("refresh")
    assert run("rsync", "-ai", tree, second.path).stdout == ""


def test_a_read_only_mount_can_ask_for_modes_and_links(destination, writable_mount, mount, tree):
    writer = writable_mount()
    run("rsync", "-a", tree, writer.path)
    assert (mount(destination.url).path / "tree/link").read_text() == "private/key"
    reader = mount(destination.url, "--set", "attributes=stored")
    assert describe(reader.path / "tree") == describe(tree)
    for root in tree, writer.path / "tree":
        (root / "empty").chmod(0o400)
        os.utime(root / "run.sh", (0, 1_600_000_000))
    reader.command("refresh")
    assert describe(reader.path / "tree") == describe(tree)


def test_tar_as_root_keeps_owners_and_links(writable_mount, tree, tmp_path):
    os.link(tree / "run.sh", tree / "same.sh")
    with tarfile.open(tmp_path / "tree.tar", "w") as archive:
        archive.add(tree, "tree")
    first, second = writable_mount(), writable_mount()
    run("tar", "-xf", tmp_path / "tree.tar", "-C", first.path)
    assert describe(first.path / "tree") == describe(second.path / "tree") == describe(tree)


def test_tar_takes_two_requests_for_each_file(writable_mount, proxy, tmp_path):
    names = [f"file-{number}" for number in range(10)]
    with tarfile.open(tmp_path / "files.tar", "w") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.uid, member.gid, member.mode, member.mtime, member.size = 7, 8, 0o751, 9, 1
            archive.addfile(member, io.BytesIO(b"x"))
    data = writable_mount(endpoint=proxy.endpoint)
    (data.path / "first").touch()  # After its first upload, a server tests the bucket's conditions.
    proxy.reset()
    run("tar", "-xf", tmp_path / "files.tar", "-C", data.path)
    # One request looks the name up, and one creates the file with its owner, mode and time.
    listing, *requests = [(r.method, r.key or r.query["prefix"]) for r in proxy.requests]
    assert listing == ("GET", "out/")  # tar opens the directory.
    assert requests == [(method, f"out/{name}") for name in names for method in ("GET", "PUT")]
    stored = describe(writable_mount().path)
    assert {stored[name] for name in names} == {(0o100751, 7, 8, 9, b"x")}


def test_an_empty_file_is_looked_up_in_one_request(writable_mount, proxy):
    data = writable_mount(endpoint=proxy.endpoint)
    (data.path / "__init__.py").touch()
    data.command("sync")
    proxy.reset()
    assert (data.path / "__init__.py").stat().st_size == 0
    assert [request.method for request in proxy.requests] == ["HEAD"]


def test_a_change_of_a_closed_file_adds_nothing_to_its_lookup(writable_mount, proxy):
    # A change uses a reply only for as long as the fastest lookup took.
    proxy.hook = lambda request: time.sleep(0.5) if request.method == "HEAD" else None
    data = writable_mount(endpoint=proxy.endpoint)
    (data.path / "old").write_bytes(b"bytes")

    def requests_of(call, *arguments):
        proxy.reset()
        call(data.path / "old", *arguments)
        return [request.method for request in proxy.requests]

    assert requests_of(os.chmod, 0o751) == ["HEAD", "PUT"]
    assert requests_of(os.utime, (0, 9)) == ["HEAD", "PUT"]
    # The second listing is there because this MinIO ignores If-Match on DELETE.
    assert requests_of(os.rename, data.path / "new") == ["HEAD", "GET", "PUT", "GET", "DELETE"]
    assert describe(writable_mount().path) == {"new": (0o100751, 0, 0, 9, b"bytes")}


@pytest.mark.parametrize("appended", [False, True])
def test_a_rename_relies_on_a_conditional_delete_where_that_works(
    destination, bucket, writable_mount, proxy, appended
):
    def honour_if_match(request):
        if request.method != "DELETE" or "if-match" not in request.headers:
            return None
        if appended and request.key == "out/old":
            bucket.client.put_object(Bucket=bucket.name, Key="out/old", Body=b"bytes, and more")
        etag = bucket.client.head_object(Bucket=bucket.name, Key=request.key)["ETag"]
        return None if etag == request.headers["if-match"] else s3_error(412, "PreconditionFailed")

    proxy.hook = honour_if_match
    data = writable_mount(endpoint=proxy.endpoint)
    (data.path / "old").write_bytes(b"bytes")
    proxy.reset()
    (data.path / "old").rename(data.path / "new")
    assert [request.method for request in proxy.requests][:4] == ["HEAD", "GET", "PUT", "DELETE"]
    left = {"old": b"bytes, and more"} if appended else {}
    assert destination.tree() == {"new": b"bytes"} | left


def test_git_clone_gives_a_clean_checkout_on_both_nodes(writable_mount, tree):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.test", "-c", "safe.directory=*"]
    for command in ["init", "--template="], ["add", "."], ["commit", "-m", "First"]:
        run(*git, "-C", tree, *command)
    first, second = writable_mount(), writable_mount()
    run(*git, "clone", "--template=", tree, first.path / "clone")
    for node in first, second:
        assert run(*git, "-C", node.path / "clone", "status", "--porcelain").stdout == ""
        run(*git, "-C", node.path / "clone", "fsck", "--strict")


def test_a_virtual_environment_runs_on_a_second_node(writable_mount):
    first, second = writable_mount(), writable_mount()
    run(sys.executable, "-m", "venv", "--without-pip", first.path / "env")
    python = second.path / "env/bin/python"
    assert python.is_symlink()
    assert run(python, "-c", "import sys; print(sys.prefix)").stdout == f"{second.path}/env\n"


@pytest.mark.extended
@pytest.mark.timeout(1200)
def test_packages_that_pip_installed_run_on_a_second_node(writable_mount, tmp_path):
    first, second = writable_mount(), writable_mount()
    run(sys.executable, "-m", "venv", first.path / "env", timeout=1000)
    wheel = tmp_path / "greet-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greet/__init__.py", "def main(): print('hello from', __file__)")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
            "entry_points.txt": "[console_scripts]\ngreet = greet:main",
            "RECORD": "",
        }.items():
            archive.writestr(f"greet-1.0.dist-info/{name}", text)
    run(first.path / "env/bin/pip", "install", "--no-index", wheel, timeout=600)
    assert describe(second.path / "env") == describe(first.path / "env")
    greeting = run(second.path / "env/bin/python", "-B", second.path / "env/bin/greet").stdout
    assert greeting.startswith(f"hello from {second.path}/env/")


@pytest.mark.extended
@pytest.mark.timeout(1800)
def test_the_trainer_resumes_on_a_second_node_and_rotates_the_oldest_out(writable_mount):
    first, second = writable_mount(), writable_mount()
    # By name, checkpoint-10 comes before checkpoint-8.
    for node, last_step in (first, 10), (second, 11):
        run(*frameworks.command("trainer.py", node.path, last_step), timeout=600)
    second.command("sync")
    assert set(os.listdir(first.path)) == {f"checkpoint-{step}" for step in (9, 10, 11)}
    assert describe(first.path) == describe(second.path)


@pytest.mark.extended
@pytest.mark.timeout(1800)
def test_two_nodes_commit_to_one_delta_table_at_once(writable_mount):
    def append(node, numbers):
        output = run(*frameworks.command("delta_table.py", node.path / "table", *numbers)).stdout
        return [int(number) for number in output.split()]

    nodes = writable_mount(), writable_mount()
    assert append(nodes[0], [0]) == [0]
    with ThreadPoolExecutor() as pool:
        list(pool.map(append, nodes, [range(1, 9), range(9, 17)]))
    for node in nodes:
        assert append(node, []) == list(range(17))


def test_ctime_moves_while_a_set_mtime_stays(writable_mount):
    first, second = writable_mount(), writable_mount()
    (first.path / "file").write_bytes(b"x")
    os.utime(first.path / "file", (0, 1_000_000_000))
    before = time.time()
    (first.path / "file").chmod(0o600)
    for node in first, second:
        status = (node.path / "file").stat()
        assert (stat.S_IMODE(status.st_mode), status.st_mtime) == (0o600, 1_000_000_000)
        assert status.st_ctime >= before - 0.001


def test_changes_keep_an_objects_key_class_type_and_tags(mount, tmp_path):
    key = f"training:{base64.b64encode(os.urandom(32)).decode()}"
    server = Minio(tmp_path / "minio", settings={"MINIO_KMS_SECRET_KEY": key})
    server.start()
    try:
        destination = InBucket(server.bucket(), server.endpoint)
        client, bucket = server.client, destination.bucket.name

        def kept(name):
            head = client.head_object(Bucket=bucket, Key=f"out/{name}")
            tags = client.get_object_tagging(Bucket=bucket, Key=f"out/{name}")["TagSet"]
            fields = "ServerSideEncryption", "StorageClass", "ContentType", "SSEKMSKeyId"
            return *(head.get(field) for field in fields), head["Metadata"].get("team"), tags

        def node(**settings):
            flags = writable_flags(tmp_path, destination.origin | settings)
            return mount(destination.url, *flags, env=server.credentials).path

        client.put_object(
            Bucket=bucket,
            Key="out/a",
            Body=b"x",
            ServerSideEncryption="aws:kms",
            SSEKMSKeyId="training",
            StorageClass="REDUCED_REDUNDANCY",
            ContentType="text/x-own",
            Metadata={"team": "vision"},
            Tagging="run=7",
        )
        original, root = kept("a"), node()
        assert original[:2] == ("aws:kms", "REDUCED_REDUNDANCY")
        for command, name in (
            ("echo more >>a", "a"),
            ("chmod 600 a", "a"),
            ("echo new >a", "a"),
            ("mv a b", "b"),
            ("touch c; mv b c", "c"),
        ):
            run("sh", "-c", f'cd "$0" && {command}', root)
            assert kept(name) == original, command

        configured = node(encryption={"kmsKeyId": "training"}, storageClass="REDUCED_REDUNDANCY")
        (configured / "new.json").write_text("{}")
        assert kept("new.json") == (*original[:2], "application/json", original[3], None, [])
    finally:
        server.stop()
