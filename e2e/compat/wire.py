"""The wire format of .proto files, and a comparison in which names may change.

A schema has `methods` (by gRPC path: request and reply), `messages` (by name and field number: the
field's name, its type, and "repeated" or "oneof") and `enums` (by name and number: the name).
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.process import run

Schema = dict[str, dict[str, Any]]

# FieldDescriptorProto.Type, from 1.
_TYPES = (
    *("double", "float", "int64", "uint64", "int32", "fixed64", "fixed32", "bool", "string"),
    *("group", "message", "bytes", "uint32", "enum", "sfixed32", "sfixed64", "sint32", "sint64"),
)
_LABEL_REPEATED = 3


def encode(*fields: tuple[int, int | str | bytes]) -> bytes:
    """A protobuf message, from field numbers and values."""
    message = b""
    for number, value in fields:
        if isinstance(value, int):
            message += _varint(number << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            message += _varint(number << 3 | 2) + _varint(len(data)) + data
    return message


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _decode(message: bytes) -> defaultdict[int, list[Any]]:
    """Values by field number. Descriptors have only varints and length-delimited fields."""
    rest = iter(message)

    def varint() -> int:
        number = 0
        for position, byte in enumerate(rest):
            number |= (byte & 127) << 7 * position
            if byte < 128:
                break
        return number

    fields: defaultdict[int, list[Any]] = defaultdict(list)
    while tag := varint():
        value = varint()
        fields[tag >> 3].append(bytes(next(rest) for _ in range(value)) if tag & 7 else value)
    return fields


def read_schema(root: Path) -> Schema:
    """Of all files under `root`/proto. The numbers here are those of descriptor.proto."""
    with tempfile.NamedTemporaryFile() as output:
        files = sorted((root / "proto").rglob("*.proto"))
        run("protoc", f"-I{root}", "--include_imports", f"-o{output.name}", *files)
        descriptors = _decode(Path(output.name).read_bytes())[1]
    schema: Schema = {"methods": {}, "messages": {}, "enums": {}}

    def named(items: list[bytes]) -> Iterator[tuple[str, defaultdict[int, list[Any]]]]:
        return ((item[1][0].decode(), item) for item in map(_decode, items))

    def add_types(scope: str, messages: list[bytes], enums: list[bytes]) -> None:
        for name, enum in named(enums):
            schema["enums"][f"{scope}.{name}"] = {v[2][0]: word for word, v in named(enum[2])}
        for name, message in named(messages):
            fields = schema["messages"][f"{scope}.{name}"] = {}
            for word, field in named(message[2]):
                kind = field[6][0].decode()[1:] if field[6] else _TYPES[field[5][0] - 1]
                fields[field[3][0]] = [word, kind]
                fields[field[3][0]] += ["repeated"] * (field[4] == [_LABEL_REPEATED])
                fields[field[3][0]] += ["oneof"] * (bool(field[9]) and not field[17])
            add_types(f"{scope}.{name}", message[3], message[4])

    for file in map(_decode, descriptors):
        package = file[2][0].decode()
        add_types(package, file[4], file[5])
        for service_name, service in named(file[6]):
            for name, method in named(service[2]):
                schema["methods"][f"/{package}.{service_name}/{name}"] = [
                    [method[kind][0].decode()[1:]] + ["stream"] * any(method[stream])
                    for kind, stream in ((2, 5), (3, 6))
                ]
    return schema


def differences(old: Schema, old_type: str, new: Schema, new_type: str) -> list[str]:
    """Why `new_type` cannot stand in for `old_type` on the wire. Empty if it can.

    Fields are matched by number. A name may change, but it may not move to another number: that is
    how a swap of two fields of one type is found.
    """
    kind = next((kind for kind in ("messages", "enums") if old_type in old[kind]), None)
    if kind is None or new_type not in new[kind]:
        return [] if old_type == new_type else [f"{old_type} became {new_type}"]
    before, after = old[kind][old_type], new[kind][new_type]
    if kind == "enums":
        before, after = ({n: [name, ""] for n, name in e.items()} for e in (before, after))
    numbers = {field[0]: number for number, field in after.items()}
    found = []
    for number, (name, field_type, *labels) in before.items():
        where = f"{old_type}.{name} = {number}"
        if number not in after:
            found.append(f"{where} is gone")
        elif numbers.get(name, number) != number:
            found.append(f"{where} moved to {numbers[name]}")
        elif after[number][2:] != labels:
            found.append(f"{where} was {labels}, and is {after[number][2:]}")
        else:
            found += [f"{where}: {d}" for d in differences(old, field_type, new, after[number][1])]
    return found
