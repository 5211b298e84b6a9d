"""The server dies during a change of names, and the next one gets the same request."""

import errno
import os
import threading

import pytest

from harness.process import wait_for
from harness.servers.proxy import FaultProxy
from harness.workloads.kills import kill_server
from harness.workloads.reading import fault

on_a_bucket = pytest.mark.parametrize("destination", ["bucket"], indirect=True)


@pytest.fixture
def proxy(destination):
    with FaultProxy.for_url(destination.origin["endpoint"]) as server:
        yield server


@on_a_bucket
@pytest.mark.parametrize("change", ["unlink", "rename"])
def test_a_lost_index_does_not_make_a_change_look_done(destination, writable_mount, proxy, change):
    data = writable_mount(endpoint=proxy.endpoint)
    (data.path / "old").write_bytes(b"bytes")
    held, done = threading.Event(), threading.Event()

    def hold_the_change_and_the_next_listing(request):
        lists_all = request.query.get("prefix") == "out/"
        if request.method in ("PUT", "DELETE") or (held.is_set() and lists_all):
            held.set()
            done.wait(120)
            raise ConnectionError

    with fault(proxy, hold_the_change_and_the_next_listing) as threads:
        paths = [data.path / "old"] + [data.path / "new"] * (change == "rename")
        changing = threads.submit(getattr(os, change), *paths)
        try:
            assert held.wait(60)
            data.erase_index()
            kill_server(data)
            error = changing.exception(60)
        finally:
            done.set()
    assert destination.tree() == {"old": b"bytes"}
    assert error
    assert error.errno == errno.EIO


@pytest.mark.parametrize("destination", ["gcs", "azure"], indirect=True)
def test_an_open_file_follows_its_directory_although_its_copy_has_a_new_version(
    destination, writable_mount, proxy
):
    data = writable_mount(endpoint=proxy.endpoint)
    (data.path / "tmp").mkdir()
    (data.path / "tmp/state").write_bytes(b"old")
    done = threading.Event()

    def hold_replies_once_the_file_is_copied(request):
        reply = request.forward()
        if request.method in ("PUT", "POST") and "done/state" in destination.tree():
            done.wait(120)
            raise ConnectionError
        return reply

    with (data.path / "tmp/state").open("r+b", buffering=0) as file:
        file.write(b"n")
        with fault(proxy, hold_replies_once_the_file_is_copied) as threads:
            renaming = threads.submit(os.rename, data.path / "tmp", data.path / "done")
            try:
                wait_for("the copy", lambda: "done/state" in destination.tree())
                proxy.hook = None
                kill_server(data)
                renaming.result(60)
            finally:
                done.set()
        file.write(b"ew")
    assert destination.tree() == {"done": None, "done/state": b"new"}


@on_a_bucket
def test_a_replayed_rename_spares_an_append_to_its_target(destination, writable_mount, proxy):
    data, other = writable_mount(endpoint=proxy.endpoint), writable_mount()
    (data.path / "new").write_bytes(b"1")
    copied, done = threading.Event(), threading.Event()

    def hold_the_reply_to_the_copy(request):
        if request.method == "PUT" and not copied.is_set():
            request.forward().read()
            copied.set()
            done.wait(120)
            raise ConnectionError

    with fault(proxy, hold_the_reply_to_the_copy) as threads:
        renaming = threads.submit(os.rename, data.path / "new", data.path / "log")
        try:
            assert copied.wait(60)
            with (other.path / "log").open("ab") as log:
                log.write(b"2")
            kill_server(data)
            renaming.result(60)
        finally:
            done.set()
    assert destination.tree() == {"log": b"12"}
