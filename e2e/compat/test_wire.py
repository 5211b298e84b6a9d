"""Today's .proto files are wire-compatible with those of commit c08ba6e.

Messages, fields and enum values may be renamed. No field name reaches a user: all JSON is built
field by field. The names of WarmReport.State do, as a metric's label, which test_names.py checks.
"""

import pytest
import yaml

from compat.saved_state import FIXTURES
from compat.wire import differences, read_schema
from harness.process import ROOT

OLD = yaml.safe_load((FIXTURES / "wire.yaml").read_text())

# Sent between releases without gRPC. Not ServerSetup and Invalidations, which stay within one.
SOCKET_MESSAGES = [
    "warmset.handover.Update",
    "warmset.node.ControlRequest",
    "warmset.node.ControlReply",
    "warmset.peer.v1.Request",
    "warmset.peer.v1.BlockReply",
    "warmset.peer.v1.Reply",
]


@pytest.fixture(scope="module")
def new():
    return read_schema(ROOT)


def test_grpc_methods(new):
    assert OLD["methods"].keys() - new["methods"].keys() == set()
    found = []
    for path, old_sides in OLD["methods"].items():
        for before, after in zip(old_sides, new["methods"][path], strict=True):
            assert before[1:] == after[1:], f"the streaming of {path} has changed"
            found += differences(OLD, before[0], new, after[0])
    assert found == []


@pytest.mark.parametrize("name", SOCKET_MESSAGES)
def test_socket_messages(new, name):
    # If it was renamed, some message must still have all of its fields.
    candidates = [name] if name in new["messages"] else new["messages"]
    assert min((differences(OLD, name, new, other) for other in candidates), key=len) == []
