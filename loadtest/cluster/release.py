"""Release latency: from a pod's app turning ready to its first request, by its own clock."""

import json

from ..programs import wait_until
from ..table import heading, row, tail
from .rig import Cluster, RunningWakegate

# These are longer than the kubelet takes to publish a pod's address, so that the pod is reachable
# by the time it is ready.
START_SECONDS = (2, 3, 5)


def measure(cluster: Cluster, wakes: int) -> None:
    apps = {f"after-{start}s": [f"--ready-after={start}s"] for start in START_SECONDS}
    print(f"Milliseconds from ready to first request, probe period 10 s, {wakes} wakes each\n")
    heading("start takes", "median", "p90", "worst")
    with cluster.serving(apps, {"window": "1s", "scaleToZeroAfter": "500ms"}) as gate:
        for start, app in zip(START_SECONDS, apps, strict=True):
            row(f"{start} s", *tail([one_wake(gate, app) for _ in range(wakes)]))
    print()


def one_wake(gate: RunningWakegate, app: str) -> float:
    gate.call(app, "GET", "/")
    stats = json.loads(gate.call(app, "GET", "/stats"))
    wait_until(f"{app} to sleep", lambda: not gate.status(app)["pods"])
    return float(stats["firstRequestAt"] - stats["readyAt"]) / 1000
