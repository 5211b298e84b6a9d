"""Today's program opens the index, store and staging directory that commit c08ba6e wrote."""

import json

import pytest

from compat.saved_state import (
    DATASET,
    RENAME_PARENTS,
    RENAMED,
    UNSENT,
    attributes,
    fixed_origin,
    unpack,
)
from harness.process import wait_for
from harness.servers.proxy import Traffic
from harness.workloads.reading import read_tree


@pytest.fixture
def origin(minio):
    with fixed_origin(minio) as started:
        yield started


def test_the_index_is_served_without_listing_the_origin(origin, tmp_path):
    unpack("index", tmp_path)
    origin.fill(DATASET)
    with origin.mount(tmp_path) as volume:
        assert attributes(volume.path) == json.loads((tmp_path / "attributes.json").read_text())
        status = volume.status()
        assert (status["files"], status["bytes"]) == (len(DATASET), sum(map(len, DATASET.values())))
        assert origin.proxy.traffic() == Traffic()
        # Reads are conditional on the versions in the index.
        assert read_tree(volume.path) == DATASET
        assert origin.proxy.traffic().lists == 0


def test_the_store_is_read_without_any_request_to_the_origin(origin, tmp_path):
    unpack("index", tmp_path)
    unpack("store", tmp_path)
    origin.fill(DATASET)
    with origin.mount(tmp_path) as volume:
        assert read_tree(volume.path) == DATASET
        assert origin.proxy.traffic() == Traffic()
        assert [disk["checksum_failures"] for disk in volume.status()["disks"]] == [0]


def test_a_new_listing_finds_its_objects_in_the_store(origin, tmp_path):
    unpack("store", tmp_path)
    origin.fill(DATASET)
    with origin.mount(tmp_path) as volume:
        assert read_tree(volume.path) == DATASET
        assert origin.proxy.traffic().get_bytes <= 1  # One byte, to check the credentials.


@pytest.fixture
def killed_writer(origin, tmp_path):
    """Restores the cache and the origin as they were at the kill. Returns the origin's objects."""
    unpack("staging", tmp_path)
    objects = read_tree(tmp_path / "origin")
    origin.fill(objects)
    return objects


def test_unsent_files_are_uploaded(origin, killed_writer, tmp_path):
    assert not UNSENT.items() & killed_writer.items()
    with origin.mount(tmp_path, "--writable", "--set", "upload-interval=1s") as volume:
        wait_for("the uploads", lambda: UNSENT.items() <= origin.objects().items())
        assert {name: (volume.path / name).read_bytes() for name in UNSENT} == UNSENT
        wait_for("no file to be unsent", lambda: volume.status()["unsent_files"] == 0)


@pytest.mark.parametrize("parent", RENAME_PARENTS)
def test_an_interrupted_rename_is_completed(origin, killed_writer, tmp_path, parent):
    def below_parent(objects):
        prefix = f"{parent}/"
        return {k.removeprefix(prefix): v for k, v in objects.items() if k.startswith(prefix)}

    assert {key.partition("/")[0] for key in below_parent(killed_writer)} == {"tmp", "done"}
    expected = {f"done/{name}": data for name, data in RENAMED.items()}
    with origin.mount(tmp_path, "--writable") as volume:
        wait_for("the rename to complete", lambda: below_parent(origin.objects()) == expected)
        directory = volume.path / parent
        wait_for("the mount to show it", lambda: [p.name for p in directory.iterdir()] == ["done"])
        assert read_tree(directory) == expected
