"""The public names of commit c08ba6e, from fixtures/names.yaml."""

from typing import Any

import yaml

from compat.saved_state import FIXTURES

NAMES: dict[str, Any] = yaml.safe_load((FIXTURES / "names.yaml").read_text())

_JSON_TYPES = {"string": str, "integer": int, "boolean": bool, "array": list, "object": dict}


def missing_fields(shape: Any, value: Any, path: str = "") -> list[str]:
    """The fields of `shape` that `value` lacks, or has with another type. See names.yaml."""
    if isinstance(shape, str):
        nullable = shape.endswith("?") and value is None
        suits = nullable or type(value) is _JSON_TYPES[shape.removesuffix("?")]
        return [] if suits else [f"{path} is {value!r}, not {shape}"]
    if type(value) is not type(shape) or not value:
        return [f"{path} is {value!r}"]
    if isinstance(shape, list):
        return [m for item in value for m in missing_fields(shape[0], item, f"{path}[]")]
    if "*" in shape:
        shape = dict.fromkeys(value, shape["*"])
    missing = [f"{path}.{key} is missing" for key in shape if key not in value]
    for key in shape.keys() & value.keys():
        missing += missing_fields(shape[key], value[key], f"{path}.{key}")
    return missing
