"""A pytest plugin: marks the tests that need a cluster, which `./dev test` runs beside the rest."""

import pytest


def pytest_itemcollected(item: pytest.Item) -> None:
    if "bare_cluster" in getattr(item, "fixturenames", ()):
        item.add_marker("cluster")
