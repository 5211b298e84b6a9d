"""What the saved fixtures hold, and an origin that looks the same to warmset in every run.

A volume's id and its object ids depend on the origin's address, and an index holds a digest of the
credentials. So the address, the bucket's name and the credentials are constants.
"""

import contextlib
import errno
import json
import socket
import tarfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from harness import docs
from harness.mount import Mount, s3_environment
from harness.process import wait_for
from harness.servers.minio import Minio
from harness.servers.proxy import FaultProxy, Reply, Request
from harness.workloads.reading import file_names

FIXTURES = Path(__file__).parent / "fixtures"

_ADDRESS = ("127.87.83.1", 19411)  # Below the range of ports that the kernel assigns.
_BUCKET = "compat"
_CREDENTIALS = {"AWS_ACCESS_KEY_ID": "compat", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}


def _text(name: str, size: int) -> bytes:
    """Differs in every 4 KiB page, and yet compresses well."""
    pages = (f"{name}, page {n}\n".encode().ljust(4096, b".") for n in range(size // 4096 + 1))
    return b"".join(pages)[:size]


# The files of the index and the store.
DATASET = {
    name: _text(name, size)
    for name, size in {
        "empty": 0,
        "one-byte": 1,
        "one-page": 4096,
        "three-blocks.bin": (2 << 20) + 12_345,
        "a/b/c/deep.txt": 5000,
        "with space/ünïcode 猫.txt": 700,
        **{f"train/{n:03}.bin": 100 + 150 * n for n in range(60)},
    }.items()
}

# Staged files that were closed, and whose upload the origin refused. One replaces an object.
UNSENT = {"new.bin": _text("new", 70_000), "replaced.bin": _text("replaced", 9000)}

# The files of PARENT/tmp, which was being renamed to PARENT/done. Each parent is named after the
# step of the rename at which the server was killed.
RENAMED = {f"shard-{n}": _text(f"shard {n}", 1000 + n) for n in range(6)}
RENAME_PARENTS = ("copying", "deleting")

# The source of the PersistentVolume.
VOLUME_BUCKET = "compat-volume"


class FixedOrigin:
    """A bucket behind `proxy`. `hook` takes the place of the proxy's own."""

    def __init__(self, minio: Minio, proxy: FaultProxy) -> None:
        self.proxy = proxy
        self.hook: Callable[[Request], Reply | None] | None = None
        self._bucket = docs.bucket(minio, _BUCKET)
        # MinIO does not know _CREDENTIALS, so the bucket is public and the proxy drops signatures.
        statement = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": "s3:*",
            "Resource": [f"arn:aws:s3:::{_BUCKET}", f"arn:aws:s3:::{_BUCKET}/*"],
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        minio.client.put_bucket_policy(Bucket=_BUCKET, Policy=policy)
        proxy.hook = self._remove_signature

    def fill(self, objects: Mapping[str, bytes]) -> None:
        """Replaces all objects. The same bytes always get the same ETag."""
        for key in self._bucket.listing():
            self._bucket.delete(key)
        for key, data in objects.items():
            self._bucket.put(key, data)

    def objects(self) -> dict[str, bytes]:
        client = self._bucket.client
        objects = {}
        for key in self._bucket.listing():
            with contextlib.suppress(client.exceptions.NoSuchKey):  # Deleted since the listing.
                objects[key] = client.get_object(Bucket=_BUCKET, Key=key)["Body"].read()
        return objects

    @contextlib.contextmanager
    def mount(self, directory: Path, *args: str) -> Iterator[Mount]:
        """Mounts the bucket, with its cache in `directory`/cache, and kills the mount afterwards.

        It does not refresh at start, so it lists only if it has no usable index.
        """
        flags = ["--set", "refresh=never", "--cache-size", "256Mi", *args]
        env = s3_environment(self.proxy.endpoint, _CREDENTIALS)
        volume = Mount(directory, self._bucket.url(), flags, env, lifetime=300)
        try:
            volume.start()
            yield volume
        except Exception as error:
            error.add_note(volume.log())
            raise
        finally:
            volume.kill()

    def _remove_signature(self, request: Request) -> Reply | None:
        request.headers.pop("authorization", None)
        return self.hook(request) if self.hook else None


@contextlib.contextmanager
def fixed_origin(minio: Minio) -> Iterator[FixedOrigin]:
    """Waits for any other process that has the address, so parallel tests take turns."""

    def listen() -> socket.socket | None:
        try:
            return socket.create_server(_ADDRESS)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return None

    listener = wait_for(f"the address {_ADDRESS} to be free", listen, timeout=600)
    with FaultProxy(minio.address, listener) as proxy:
        yield FixedOrigin(minio, proxy)


def unpack(name: str, directory: Path) -> None:
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(directory)


def attributes(root: Path) -> dict[str, list[int]]:
    """The inode number, mode, size and modification time of each file and directory."""
    names = {Path(name) for name in file_names(root)}
    names |= {parent for name in names for parent in name.parents}
    stats = {str(name): (root / name).stat() for name in sorted(names)}
    return {name: [s.st_ino, s.st_mode, s.st_size, s.st_mtime_ns] for name, s in stats.items()}
