"""Many sleeping Apps in the cluster: the time to ready, and the API calls at rest."""

import re
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..apiserver import kubeconfig
from ..programs import LOOPBACK, LoadTestError, free_ports, memory_mib, need, output_of, wait_until
from ..sleeping import deployment, share_of_cpu, sleeping_app
from ..table import heading, row
from ..wakegate import documents, running
from .rig import Cluster, kubectl, own_namespace

# This is longer than a watch lasts, so the calls that renew it are counted too.
REST_SECONDS = 35


@contextmanager
def counting_proxy(folder: Path) -> Iterator[tuple[int, Callable[[], Counter[str]]]]:
    """Yields a port that leads to the API server, and a count of its calls by method."""
    [port], log = free_ports(1), folder / "calls.log"
    command = [need("kubectl"), "proxy", "--address", LOOPBACK, "--port", str(port), "-v=3"]
    with log.open("w") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as proxy:
        try:
            wait_until("kubectl proxy to listen", lambda: "Starting to serve" in log.read_text())
            yield port, lambda: Counter(re.findall(r"Filter accepting (\w+)", log.read_text()))
        finally:
            proxy.kill()


def writes(calls: Counter[str]) -> int:
    return calls.total() - calls["GET"]


def all_ready(namespace: str, count: int) -> bool:
    time.sleep(1)
    path = '{.items[*].status.conditions[?(@.type=="Ready")].status}'
    states = kubectl("get", "--namespace", namespace, "wgapp", f"--output=jsonpath={path}")
    return states.split().count("True") == count


def measure(cluster: Cluster, count: int) -> None:
    with own_namespace() as namespace, TemporaryDirectory() as name:
        folder, apps = Path(name), [sleeping_app(number, namespace) for number in range(count)]
        (folder / "crd.yaml").write_text(output_of([str(cluster.binary), "crd"]))
        if not kubectl("get", "crd", "apps.wakegate.dev", "--ignore-not-found"):
            kubectl("create", "--filename", str(folder / "crd.yaml"))
        kubectl("wait", "--for=condition=Established", "--filename", str(folder / "crd.yaml"))
        workloads = [deployment(each, cluster.image) for each in apps]
        (folder / "all.yaml").write_text(documents(workloads + apps))
        kubectl("create", "--filename", str(folder / "all.yaml"))

        print(f"{count:,} sleeping Apps in the cluster, and {REST_SECONDS} s at rest\n")
        at_start = ("ready in s", "every status in s", "writes")
        heading("start", *at_start, "writes at rest", "reads at rest", "% of a CPU", "MiB")
        for start in ("first", "again"):
            row(start, *one_start(cluster.binary, folder, namespace, count, start == "first"))
    print()


def one_start(binary: Path, folder: Path, namespace: str, count: int, first: bool) -> list[str]:
    with counting_proxy(folder) as (port, calls):
        start, env = time.monotonic(), kubeconfig(folder, port)
        with running(binary, "--kubernetes", "--namespace", namespace, env=env) as wakegate:
            ready = time.monotonic() - start
            wait_until("every App to be Ready", lambda: all_ready(namespace, count))
            written = f"{time.monotonic() - start:.0f}" if first else "-"
            before = calls()
            if not before["GET"] or (first and writes(before) < count):
                raise LoadTestError(f"kubectl's log lacks calls that were made: {dict(before)}")
            share = share_of_cpu(wakegate, REST_SECONDS)
            resting = calls() - before
            counts = map(str, (writes(before), writes(resting), resting["GET"]))
            memory = memory_mib(wakegate.pid)
    return [f"{ready:.1f}", written, *counts, f"{share * 100:.2f}", f"{memory:.0f}"]
