"""Release latency: from a local process turning ready to its first request, by its own clock."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from .table import heading, row, tail
from .wakegate import app, documents, fetch, running

# Each entry has the sample app's flag that delays readiness, and what the revision waits for.
PROBES: dict[str, tuple[str, dict[str, object]]] = {
    "TCP connect": ("--start-delay", {}),
    "HTTP GET": ("--ready-after", {"readiness": {"path": "/healthz"}}),
}
START_MILLIS = (200, 1000)
# Start times are spread over more than one pause between probes, so that no phase is favoured.
SPREAD_MILLIS = 25


def measure(binary: Path, wakes: int) -> None:
    print(f"Milliseconds from ready to first request, over {wakes} cold starts each\n")
    heading("probe", "start takes", "median", "p90", "worst")
    for probe, (flag, readiness) in PROBES.items():
        for start in START_MILLIS:
            delays = [start + SPREAD_MILLIS * wake / wakes for wake in range(wakes)]
            times = [one_wake(binary, f"{flag}={d * 1000:.0f}us", readiness) for d in delays]
            row(probe, f"{start} ms", *tail(times))
    print()


def one_wake(binary: Path, flag: str, readiness: dict[str, object]) -> float:
    revision = {"name": "v1", "process": {"command": [str(binary), "sample", flag]}, **readiness}
    with TemporaryDirectory() as folder:
        file = Path(folder, "cold.yaml")
        file.write_text(documents([app("cold", {"revisions": [revision]})]))
        with running(binary, "-f", str(file)) as wakegate:
            fetch(wakegate.port, "GET", "cold.localhost", "/")
            stats = json.loads(fetch(wakegate.port, "GET", "cold.localhost", "/stats"))
    return float(stats["firstRequestAt"] - stats["readyAt"]) / 1000
