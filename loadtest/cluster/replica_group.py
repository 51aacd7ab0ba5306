"""A release of the chart with three replicas, and clients for each of them."""

import http.client
import json
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..programs import output_of, wait_until
from ..wakegate import app
from .chart import ROOT, install
from .rig import Cluster, kubectl, own_namespace, scale_of

TESTCLUSTER = ROOT / "tests/cluster/testcluster"


@dataclass(frozen=True)
class Replica:
    name: str
    ip: str
    container: str

    def get(self, port: int, host: str, target: str) -> tuple[http.client.HTTPResponse, bytes]:
        with closing(http.client.HTTPConnection(self.ip, port, timeout=600)) as connection:
            connection.request("GET", target, headers={"Host": host})
            response = connection.getresponse()
            return response, response.read()

    def send_request(self, name: str, seconds: float) -> "Response":
        start = time.monotonic()
        response, _ = self.get(8080, f"{name}.localhost", f"/?sleep={seconds * 1000:.0f}ms")
        concurrency = int(response.getheader("x-sample-concurrency", "0"))
        ended = time.monotonic()
        return Response(self, response.status, concurrency, ended - start, ended)

    def status(self) -> Any:
        return json.loads(self.get(9090, "localhost", "/status")[1])

    def revision(self, name: str) -> Any:
        return next(each for each in self.status()["revisions"] if each["app"] == name)

    def is_ready(self) -> bool:
        return self.get(9090, "localhost", "/readyz")[0].status == 200

    def signal(self, name: str) -> None:
        output_of([str(TESTCLUSTER), "signal", name, self.container])


@dataclass(frozen=True)
class Response:
    replica: Replica
    status: int
    concurrency: int
    took: float
    ended: float


@dataclass(frozen=True)
class ReplicaGroup:
    namespace: str
    replicas: Sequence[Replica]
    """The leader at the start comes first."""

    def scale(self, name: str) -> int:
        return scale_of(self.namespace, name)

    def wait_for_pods(self, name: str, count: int) -> None:
        wait_until(
            f"{count} pods of {name}",
            lambda: all(replica.revision(name)["ready"] == count for replica in self.replicas),
        )

    @contextmanager
    def load(self, name: str, clients: Sequence[int], seconds: float) -> Iterator[list[Response]]:
        """Runs the given number of clients at each replica. Each sends requests in a loop."""
        answers: list[Response] = []
        stop = threading.Event()

        def client(replica: Replica) -> None:
            while not stop.is_set():
                answers.append(replica.send_request(name, seconds))

        targets = [each for each, n in zip(self.replicas, clients, strict=True) for _ in range(n)]
        with ThreadPoolExecutor(len(targets)) as pool:
            running = pool.map(client, targets)
            try:
                yield answers
            finally:
                stop.set()
            list(running)


@contextmanager
def installed(cluster: Cluster, apps: Mapping[str, Mapping[str, object]]) -> Iterator[ReplicaGroup]:
    """Gives each name in `apps` a Deployment of the sample app, and an App with that scaling."""
    with own_namespace() as namespace, TemporaryDirectory() as folder:
        install(cluster, namespace)

        pods = json.loads(kubectl("get", "pods", "--namespace", namespace, "--output=json"))
        replicas = [replica_of(pod) for pod in pods["items"]]
        leader = replicas[0].status()["replicas"]["leader"]
        replicas.sort(key=lambda replica: replica.name != leader)

        objects = Path(folder, "objects.json")
        for name, scaling in apps.items():
            revisions = [{"name": "v1", "workload": {"name": name}}]
            routes = [{"hosts": [f"{name}.localhost"]}]
            spec = {"routes": routes, "revisions": revisions, "scaling": scaling}
            objects.write_text(
                cluster.deployment(name, []) + json.dumps(app(name, spec, namespace))
            )
            kubectl("create", "--namespace", namespace, "--filename", str(objects))
        wait_until(
            "the Apps", lambda: all(len(r.status()["revisions"]) == len(apps) for r in replicas)
        )
        yield ReplicaGroup(namespace, replicas)


def replica_of(pod: Any) -> Replica:
    container = pod["status"]["containerStatuses"][0]["containerID"]
    return Replica(pod["metadata"]["name"], pod["status"]["podIP"], container)
