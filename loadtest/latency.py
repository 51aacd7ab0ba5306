"""Latency at half load, at a fixed rate, with the direct path as the floor."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from .cases import PLAIN
from .programs import LOOPBACK, LoadTestError, need, output_of, spare_cpu
from .proxies import HOST, WAKEGATE, Proxy
from .rounds import Plan
from .table import heading, row, spread
from .throughput import WARM_UP_SECONDS, started
from .wakegate import sample


@dataclass(frozen=True)
class Run:
    rate: float
    p50: float
    p99: float


def oha(port: int, seconds: int, rate: int | None = None) -> Run:
    command = [need("oha"), "--no-tui", "--output-format=json", "--disable-compression"]
    command += ["-c", str(PLAIN.concurrency), "-z", f"{seconds}s", "--host", HOST]
    command += ["--wait-ongoing-requests-after-deadline"]
    if rate:
        # A request's time runs from when it was due, so that a stall cannot hide the ones it delays.
        command += ["-q", str(rate), "--latency-correction"]
    result = json.loads(output_of([*command, f"http://{LOOPBACK}:{port}/"]))
    statuses, errors = result["statusCodeDistribution"], result["errorDistribution"]
    if list(statuses) != ["200"] or errors:
        raise LoadTestError(f"requests failed: {statuses} {errors}")
    seconds_at = result["latencyPercentiles"]
    return Run(
        result["summary"]["requestsPerSec"], seconds_at["p50"] * 1e3, seconds_at["p99"] * 1e3
    )


def measure(plan: Plan, peers: Sequence[Proxy]) -> None:
    entrants = [(proxy, PLAIN) for proxy in (WAKEGATE, *peers)]
    with (
        spare_cpu() as cpu,
        sample(plan.binary) as pod,
        started(plan, entrants, [pod], cpu) as subjects,
    ):
        ports = {"direct": pod} | {subject.name: subject.setup.port for subject in subjects}
        rate = round(min(oha(port, WARM_UP_SECONDS).rate for port in ports.values()) / 2)
        runs = plan.alternate(list(ports.values()), lambda port: oha(port, plan.seconds, rate))
    print(f"Milliseconds at {rate:,} requests a second, half the slowest path's most: {plan}\n")
    heading("path", "reached", "p50", "p99", "p99 over direct")
    floor = median(run.p99 for run in runs[0])
    for name, own in zip(ports, runs, strict=True):
        p50, p99 = [run.p50 for run in own], [run.p99 for run in own]
        reached = spread([run.rate for run in own])
        row(name, reached, spread(p50, 2), spread(p99, 2), f"{median(p99) - floor:+.2f}")
    print()
