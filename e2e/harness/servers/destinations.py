"""The kinds of writable origin, each inspected directly and not through a mount."""

import json
import secrets
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

from harness.servers.clouds import CloudBucket
from harness.servers.hdfs import Hdfs
from harness.servers.minio import Bucket

# By path: a file's bytes, or None for a directory.
Tree = dict[str, bytes | None]


def tree_of(directory: Path) -> Tree:
    tree: Tree = {}
    for entry in list(directory.iterdir()):
        if entry.is_dir():
            tree[entry.name] = None
            tree |= {f"{entry.name}/{name}": data for name, data in tree_of(entry).items()}
        else:
            tree[entry.name] = entry.read_bytes()
    return tree


def split_recovered(tree: Tree) -> tuple[Tree, Tree]:
    """Returns the tree without .warmset-recovered, and the files in that by their old paths."""
    recovered = {path: data for path, data in tree.items() if path.startswith(".warmset-recovered")}
    rest = {path: data for path, data in tree.items() if path not in recovered}
    return rest, {p.split("/", 2)[2]: data for p, data in recovered.items() if data is not None}


class Destination(Protocol):
    """An empty source. `origin` is its entry in a configuration."""

    url: str
    origin: dict[str, Any]

    def tree(self) -> Tree:
        """Everything at the origin, including what unfinished uploads have left."""
        ...


class InBucket:
    def __init__(self, bucket: Bucket, endpoint: str) -> None:
        self.bucket = bucket
        self.url = bucket.url("out/")
        self.origin: dict[str, Any] = {"prefix": "s3://", "endpoint": endpoint, "writable": True}

    def read(self, path: str) -> bytes:
        stored = self.bucket.client.get_object(Bucket=self.bucket.name, Key=f"out/{path}")
        return stored["Body"].read()

    def uploads(self) -> list[str]:
        listed = self.bucket.client.list_multipart_uploads(Bucket=self.bucket.name)
        return [upload["Key"] for upload in listed.get("Uploads", [])]

    def tree(self) -> Tree:
        tree: Tree = {f"upload of {key}": b"" for key in self.uploads()}
        for key in self.bucket.listing():
            path = key.removeprefix("out/")
            tree |= {path[:at]: None for at, letter in enumerate(path) if letter == "/"}
            if not key.endswith("/"):
                try:
                    tree[path] = self.read(path)
                except self.bucket.client.exceptions.NoSuchKey:  # Deleted since the listing.
                    return self.tree()
        return tree


class InCloud:
    def __init__(self, bucket: CloudBucket, prefix: str, endpoint: str) -> None:
        self.bucket = bucket
        self.url = bucket.url("out/")
        self.origin: dict[str, Any] = {"prefix": prefix, "endpoint": endpoint, "writable": True}

    def tree(self) -> Tree:
        tree: Tree = {}
        for name in self.bucket.names():
            path = name.removeprefix("out/")
            tree |= {path[:at]: None for at, letter in enumerate(path) if letter == "/"}
            if not name.endswith("/"):
                try:
                    tree[path] = self.bucket.get(name)
                except urllib.error.HTTPError as error:
                    if error.code != 404:
                        raise
                    return self.tree()  # It was deleted since the listing.
        return tree


class InHdfs:
    def __init__(self, hdfs: Hdfs) -> None:
        self._root = f"out-{secrets.token_hex(3)}"
        self._namenode = hdfs.namenodes[0]
        self.url = hdfs.url(self._root)
        self.origin: dict[str, Any] = hdfs.origin() | {"writable": True}
        hdfs.seed({"placeholder": 0}, f"{self._root}/")
        hdfs.delete(f"{self._root}/placeholder")
        hdfs.command("reserve", f"/{self._root}", self.origin["user"])

    def _url(self, path: str, operation: str) -> str:
        url = f"{self._namenode}/webhdfs/v1/{self._root}/{quote(path)}"
        return f"{url}?op={operation}&user.name={self.origin['user']}"

    @staticmethod
    def _send(method: str, url: str, body: bytes | None = None) -> bytes:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(url, body, method=method)) as reply:
            return bytes(reply.read())

    def _get(self, path: str, operation: str) -> bytes:
        return self._send("GET", self._url(path, operation))

    def mode(self, path: str) -> int:
        return int(json.loads(self._get(path, "GETFILESTATUS"))["FileStatus"]["permission"], 8)

    def replace(self, path: str, data: bytes) -> None:
        """Writes the file as the origin's user."""
        reply = self._send("PUT", self._url(path, "CREATE&overwrite=true&noredirect=true"))
        self._send("PUT", json.loads(reply)["Location"], data)

    def tree(self, directory: str = "") -> Tree:
        tree: Tree = {}
        for status in json.loads(self._get(directory, "LISTSTATUS"))["FileStatuses"]["FileStatus"]:
            path = directory + status["pathSuffix"]
            try:
                if status["type"] == "DIRECTORY":
                    tree |= {path: None} | self.tree(f"{path}/")
                else:
                    tree[path] = self._get(path, "OPEN")
            except urllib.error.HTTPError as error:
                # An upload that is under way may remove its temporary files after the listing.
                if error.code != 404:
                    raise
        return tree


class InShare:
    def __init__(self, share: Path) -> None:
        self.path = share / "out"
        self.path.mkdir(parents=True)
        self.url = f"file://{self.path}"
        self.origin: dict[str, Any] = {
            "prefix": f"file://{share}",
            "namespaces": ["*"],
            "writable": True,
        }

    def tree(self) -> Tree:
        return tree_of(self.path)


def writable_flags(directory: Path, *origins: dict[str, Any]) -> list[str]:
    """The flags for a writable `warmset mount` of `origins`, with a new cache in `directory`."""
    name = secrets.token_hex(3)
    config = directory / f"{name}.yaml"
    config.write_text(json.dumps({"origins": origins}))
    return ["--writable", "--config", str(config), "--cache-dir", str(directory / f"{name}-cache")]
