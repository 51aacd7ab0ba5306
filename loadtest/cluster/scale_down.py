"""Scale-downs with requests always in flight, of an app that dies at once on SIGTERM."""

import http.client
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event, Thread

from ..programs import LoadTestError
from ..table import heading, row
from .rig import Cluster, RunningWakegate

LENGTHS_MILLIS = (5, 20, 100, 400, 1500, 4000)
# The steady clients need one pod, and the surge three.
TARGET, STEADY_CLIENTS, SURGE_CLIENTS, SURGE_PODS = 4, 3, 9, 3
SCALING = {"target": TARGET, "targetUtilization": 100, "window": "2s", "maxScale": SURGE_PODS}
PATIENCE_SECONDS = 120


@dataclass
class Run:
    gate: RunningWakegate
    # Each request adds the reason why it failed, or None.
    outcomes: list[str | None] = field(default_factory=list)
    abandoned: Event = field(default_factory=Event)

    def cycles(self, app: str, count: int) -> None:
        with self.clients(app, STEADY_CLIENTS):
            for _ in range(count):
                with self.clients(app, SURGE_CLIENTS):
                    self.wait(app, lambda states: states.count("busy") == SURGE_PODS)
                self.wait(app, lambda states: len(states) == 1)
                if self.gate.scale(app) != 1:
                    raise LoadTestError(f"{app} has one pod, but its scale was not lowered")

    def wait(self, app: str, holds: Callable[[list[str]], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.abandoned.wait(0.1) and time.monotonic() < deadline:
            pods = self.gate.status(app)["pods"]
            if holds(["busy" if pod["inFlight"] else pod["state"] for pod in pods]):
                return
        raise LoadTestError(f"{app} stayed at {self.gate.status(app)['reason']}")

    @contextmanager
    def clients(self, app: str, count: int) -> Iterator[None]:
        stop = Event()
        threads = [Thread(target=self.client, args=(app, stop)) for _ in range(count)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    def client(self, app: str, stop: Event) -> None:
        while not stop.is_set():
            try:
                # A POST is never sent twice, so a broken one cannot hide behind a retry.
                self.gate.call(app, "POST", f"/?sleep={random.choice(LENGTHS_MILLIS)}ms")
                self.outcomes.append(None)
            except (LoadTestError, OSError, http.client.HTTPException) as error:
                self.outcomes.append(f"{app}: {error!r}")
                stop.wait(0.1)


def measure(cluster: Cluster, total: int, workloads: int) -> None:
    counts = {f"app-{n}": len(range(n, total, workloads)) for n in range(min(workloads, total))}
    apps = {app: ["--on-sigterm=exit"] for app in counts}
    started = time.monotonic()
    with cluster.serving(apps, SCALING) as gate, ThreadPoolExecutor(len(apps)) as pool:
        run = Run(gate)
        try:
            list(pool.map(run.cycles, counts.keys(), counts.values()))
        finally:
            run.abandoned.set()
        wrong_victims = gate.metric("wakegate_wrong_victims_total")
    broken = [outcome for outcome in run.outcomes if outcome]
    print(f"Scale-downs from {SURGE_PODS} pods to 1 under load, over {len(apps)} Deployments\n")
    heading("scale-downs", "requests", "broken", "wrong victims", "seconds")
    seconds = round(time.monotonic() - started)
    row(*map(str, (total, len(run.outcomes), len(broken), wrong_victims, seconds)))
    print()
    if broken:
        raise LoadTestError(f"{len(broken)} requests broke, the first as {broken[0]}")
