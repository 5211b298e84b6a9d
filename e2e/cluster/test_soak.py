"""Claims, pods, prewarms, refreshes and kills, all at once and for a long time.

    WARMSET_SOAK_SECONDS=1800 ./dev test e2e -m soak -s e2e/cluster/test_soak.py

Killing a process would hide its leaks, so some are never killed. Those are measured while idle
after each round, and must end with the usage that they had after the first third of the rounds.
"""

import collections
import contextlib
import itertools
import math
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.content import small_files
from harness.epochs import parse_epochs
from harness.kube import usage
from harness.kube.cluster import NODES
from harness.kube.tenant import Readers, claim, pod
from harness.kube.warmth import Dataset
from harness.process import wait_for
from harness.workloads import verifier

SECONDS = float(os.environ.get("WARMSET_SOAK_SECONDS", 1800))
SEED = int(os.environ.get("WARMSET_SOAK_SEED", random.randrange(1 << 32)))
ROUNDS = 3 * math.ceil(SECONDS / 900)
USERS = 3

# On node 1 only servers are killed, so its supervisor and plugin outlive many of them. Nothing is
# killed on node 3.
VICTIMS = [("server", 1), ("server", 2), ("sidecar", 2), ("plugin", 2)]
NEVER_KILLED = [(1, "node"), (1, "sidecar"), (3, "node"), (3, "sidecar"), (3, "serve")]

# Growth that is not a leak: connections, threads and huge pages that are kept for reuse, and up to
# 3 MiB at the top of each malloc arena, which malloc never releases.
ALLOWED_EXTRA_DESCRIPTORS = 8
ALLOWED_EXTRA_THREADS = 8
ALLOWED_EXTRA_MIB = 16


class Soak:
    def __init__(self, tenant, driver, bucket):
        self.tenant, self.driver, self.bucket = tenant, driver, bucket
        self.done = collections.Counter()
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._rng = random.Random(SEED)

    def run(self, seconds, victims):
        """Returns when each user has deleted its last claim. The first failure ends it early."""
        over = threading.Event()

        def repeat(step, rng):
            try:
                while not over.is_set():
                    step(rng)
            finally:
                over.set()

        # In turns, so that even a short run has each kind.
        turns = itertools.cycle(self._rng.sample(victims, len(victims)))

        def kill_next(rng):
            if not over.wait(rng.uniform(1, 8)):
                self._kill(*next(turns), rng)

        (sidecar,) = self.driver.pods("sidecar", node=3)
        path = "/api/v1/namespaces/{namespace}/pods/{name}:9445".format(**sidecar["metadata"])

        def scrape(_):
            assert 'claim="steady"' in self.driver.kubectl("get", "--raw", f"{path}/proxy/metrics")
            self._count("scrapes")
            over.wait(3)

        steps = [kill_next, scrape, *[self._run_claim_lifecycle] * USERS]
        with ThreadPoolExecutor(len(steps)) as pool:
            runs = [pool.submit(repeat, s, random.Random(self._rng.random())) for s in steps]
            try:
                over.wait(seconds)
            finally:
                over.set()
        for finished in runs:
            finished.result()

    def _count(self, what, more=1):
        with self._lock:
            self.done[what] += more

    def _kill(self, victim, node, rng):
        if victim == "server":
            cluster = self.tenant.cluster
            (server,) = wait_for(
                "a server", lambda: [p for p in usage.measure(cluster, node) if p.role == "serve"]
            )
            cluster.node_exec(node, "sh", "-c", f"kill -KILL {server.pid}")
        else:
            target = rng.choice(self.driver.pods(victim, node=node))
            self.driver.signal(target, "SIGKILL")
            self.driver.delete([target], "--force", "--grace-period=0")
        # One at a time: a node that loses plugin and sidecar at once loses its mounts.
        self.driver.wait_until_ready()
        self._count(f"kills of a {victim}")

    def _run_claim_lifecycle(self, rng):
        name = f"set-{next(self._numbers)}"
        files = small_files(rng.randrange(20, 200), size=rng.randrange(1, 30_000))
        files["large"] = rng.randrange(2 << 20, 6 << 20)
        self.bucket.seed(files, prefix=f"{name}/")
        dataset = Dataset(self.tenant, name)
        self.tenant.apply(claim(name, self.bucket.url(name)))
        if prewarmed := rng.random() < 0.6:
            dataset.annotate(prewarm="all", prewarm_copies=rng.choice(["1", "2", "all"]))
            if rng.random() < 0.5:
                dataset.wait_for("Warm")

        pods = {f"{name}-{node}": node for node in rng.sample(NODES, rng.randint(1, 2))}
        self.tenant.apply(*(pod(job, name, node) for job, node in pods.items()))
        for job in pods:
            self.tenant.wait_for_pod(job)
            self._verify(job, files)

        # A file's contents depend on its size, so a new size gives new contents.
        gone, replaced = rng.sample(sorted(files), 2)
        changes = {replaced: files[replaced] + 1, "new/file": rng.randrange(1, 100_000)}
        self.bucket.delete(f"{name}/{gone}")
        self.bucket.seed(changes, prefix=f"{name}/")
        files = {file: size for file, size in (files | changes).items() if file != gone}
        dataset.annotate(refresh_now="1")
        for job in pods:
            wait_for(f"{job} to see the refresh", lambda job=job: self._listing(job) == files)
            self._verify(job, files)
        if prewarmed:
            dataset.wait_for("Warm")

        self.tenant.kubectl("delete", "--timeout=280s", f"pvc/{name}", *(f"pod/{p}" for p in pods))
        self._count("claims")
        self._count("prewarms", prewarmed)
        self._count("pods", len(pods))

    def _listing(self, job):
        find = ["find", "/data", "-type", "f", "-printf", r"%P %s\n"]
        # `find` fails if the refresh removes a file during the walk.
        lines = self.tenant.kubectl("exec", job, "--", *find, check=False).stdout.splitlines()
        return {name: int(size) for name, size in map(str.split, lines)}

    def _verify(self, job, files):
        read = ["python3", "-m", "harness.epochs", "/data", "2", "--uncached"]
        epochs = parse_epochs(self.tenant.kubectl("exec", job, "--", *read).stdout)
        assert [(e.files, e.bytes) for e in epochs] == [(len(files), sum(files.values()))] * 2
        self._count("files verified", 2 * len(files))


def measure(cluster):
    return {p: used for node in NODES for p, used in usage.measure(cluster, node).items()}


def wait_for_cleanup(cluster, driver, mounts):
    """Waits until nothing is left of the deleted claims, in the API or on any node."""
    wait_for("the volumes to go", lambda: len(cluster.get("pv")["items"]) == 1)
    wait_for("the mounts to go", lambda: {n: sorted(driver.mounts(n)) for n in NODES} == mounts)
    (volume,) = cluster.get("pv")["items"]

    def indexes():
        directories = (cluster.node_root(node) / "var/lib/warmset/index" for node in NODES)
        return {index.name for directory in directories for index in directory.iterdir()}

    wait_for("their caches to be erased", lambda: indexes() == {volume["metadata"]["name"]})


def leaks(before, after):
    found = []
    for process in before.keys() & after.keys():
        old, new = before[process], after[process]
        gained = collections.Counter(new.descriptors) - collections.Counter(old.descriptors)
        lasting = [name for name in gained if name == "/dev/fuse" or name.endswith("(deleted)")]
        if lasting or len(new.descriptors) > len(old.descriptors) + ALLOWED_EXTRA_DESCRIPTORS:
            found.append(f"{process} gained descriptors: {gained}")
        if new.threads > old.threads + ALLOWED_EXTRA_THREADS:
            found.append(f"{process} went from {old.threads} to {new.threads} threads")
        if new.memory_mib > old.memory_mib + ALLOWED_EXTRA_MIB:
            found.append(f"{process} went from {old.memory_mib:.0f} to {new.memory_mib:.0f} MiB")
    return found


def print_table(processes, samples):
    print("MiB/descriptors/threads after each round")
    for process in processes:
        cells = [
            f"{used.memory_mib:.1f}/{len(used.descriptors)}/{used.threads}" if used else "-"
            for used in (sample.get(process) for sample in samples)
        ]
        print(f"node{process.node} {process.role:10}", *(f"{cell:>12}" for cell in cells))


@pytest.fixture
def release_without_retention(chart, driver):
    """Erases a deleted claim's cache at once, so that whatever stays is a leak."""
    chart.install(config=chart.values["config"] | {"retainFor": "1s"})
    driver.wait_until_ready()
    yield
    chart.install()


@pytest.mark.soak
@pytest.mark.timeout(SECONDS + 1500)
def test_a_long_run_has_no_leaks_and_no_wrong_reads(
    cluster, release_without_retention, tenant, driver, bucket
):
    print(f"\nWARMSET_SOAK_SEED={SEED}")
    bucket.seed(verifier.FILES, prefix="steady/")
    tenant.apply(claim("steady", bucket.url("steady")))
    steady = [Readers(tenant, f"steady-{node}", "steady", node) for node in NODES]
    wait_for("earlier tests' volumes to go", lambda: len(cluster.get("pv")["items"]) == 1)
    mounts = {node: sorted(driver.mounts(node, tenant.volume("steady"))) for node in NODES}
    soak = Soak(tenant, driver, bucket)

    samples = []
    for number in range(ROUNDS):
        warming_up = number < ROUNDS // 3
        soak.run(SECONDS / ROUNDS, [*VICTIMS, ("controller", None)] if warming_up else VICTIMS)
        wait_for_cleanup(cluster, driver, mounts)
        for readers in steady:
            readers.wait_for_progress()
        time.sleep(11)  # A server hands back its free memory every 10 s.
        samples.append(measure(cluster))
        print(", ".join(f"{what}: {count}" for what, count in sorted(soak.done.items())))

    before = samples[ROUNDS // 3 - 1]
    with contextlib.suppress(TimeoutError):  # Idle connections and threads take a while to end.
        wait_for(
            "the processes to be idle", lambda: not leaks(before, measure(cluster)), timeout=90
        )
    after = samples[-1] = measure(cluster)
    lived = sorted(before.keys() & after.keys(), key=lambda p: (p.node, p.role))
    print_table(lived, samples)

    assert leaks(before, after) == []
    assert set(NEVER_KILLED) <= {(process.node, process.role) for process in lived}, (
        "one has crashed"
    )
    assert [process.role for process in lived].count("controller") == 2, "one has crashed"
    assert all(soak.done[f"kills of a {victim}"] for victim, _ in VICTIMS)

    tenant.kubectl("delete", "pods,pvc", "--all")
    wait_for("every mount to go", lambda: not any(driver.mounts(node) for node in NODES))
    wait_for(
        "every FUSE descriptor to be closed",
        lambda: not any("/dev/fuse" in used.descriptors for used in measure(cluster).values()),
    )
