"""File contents derived from a file's name and size, so a reader can check them without the origin.

Reader pods import this as `harness.content`, so it uses the standard library alone.
"""

import hashlib
from collections.abc import Iterator

_PIECE = 64 << 10
_STARTS = 1 << 22
# Each piece of a file is a slice of this pool, at a hashed offset. That is much faster than
# generating every byte with a hash.
_POOL = memoryview(hashlib.shake_128(b"warmset").digest(_STARTS + _PIECE))


def pieces(name: str, size: int, offset: int = 0, version: int = 0) -> Iterator[memoryview]:
    """The bytes from `offset` to the end of the file."""
    while offset < size:
        index, within = divmod(offset, _PIECE)
        seed = hashlib.blake2b(f"{name}:{size}:{version}:{index}".encode(), digest_size=4)
        start = int.from_bytes(seed.digest(), "little") % _STARTS + within
        length = min(_PIECE - within, size - offset)
        yield _POOL[start : start + length]
        offset += length


def content(
    name: str, size: int, offset: int = 0, length: int | None = None, version: int = 0
) -> bytes:
    """What a read of `length` bytes at `offset` must return; by default the whole file.

    `name` is the path within the dataset. Another `version` gives other bytes of the same size.
    """
    wanted = size if length is None else length
    result = bytearray()
    for piece in pieces(name, size, offset, version):
        if len(result) >= wanted:
            break
        result += piece[: wanted - len(result)]
    return bytes(result)


def small_files(count: int, size: int = 4096, directory: str = "small") -> dict[str, int]:
    """Names and sizes of `count` files, a hundred to a directory."""
    return {f"{directory}/{n // 100:03}/{n:06}.bin": size for n in range(count)}
