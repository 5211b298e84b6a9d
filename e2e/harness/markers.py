"""A pytest plugin that marks the tests that need a cluster, for `./dev test` to run separately."""

import pytest


def pytest_itemcollected(item: pytest.Item) -> None:
    if "bare_cluster" in getattr(item, "fixturenames", ()):
        item.add_marker("cluster")
