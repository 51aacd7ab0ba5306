"""One App's latency, while another on the same thread has slow and broken clients and pods."""

import asyncio
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles
from tempfile import NamedTemporaryFile, TemporaryDirectory

from . import proxies, troubles
from .latency import Run
from .programs import (
    LOOPBACK,
    LoadTestError,
    cpu_seconds,
    free_ports,
    need,
    output_of,
    spare_cpu,
    wait_until,
)
from .rounds import Plan
from .table import heading, row, spread
from .troubles import TROUBLES, Trouble
from .wakegate import Wakegate, app, documents, running, sample

RATE = 1000
CLIENTS = 50
SETTLING_SECONDS = 1


@dataclass(frozen=True)
class Figures:
    through: Run
    # This run bypasses wakegate, to show how much of a change comes from sharing a CPU with the
    # misbehaving clients.
    direct: Run
    cpu_share: float


def manifest(calm: int, rough: int, broken: int) -> str:
    def revision(name: str, port: int, weight: int = 1) -> dict[str, object]:
        return {"name": name, "weight": weight, "endpoints": [f"{LOOPBACK}:{port}"]}

    hosts = [troubles.HOST]
    pinned = {"hosts": hosts, "paths": [troubles.BROKEN_PATH], "revision": "broken"}
    calm_spec = {"routes": [{"hosts": [proxies.HOST]}], "revisions": [revision("v1", calm)]}
    revisions = [revision("v1", rough), revision("broken", broken, 0)]
    rough_spec = {"routes": [{"hosts": hosts}, pinned], "revisions": revisions}
    return documents([app("calm", calm_spec), app("rough", rough_spec)])


def paced(port: int, seconds: int) -> Run:
    """The clients start a millisecond apart, so a stall of the thread delays each of them."""
    with NamedTemporaryFile("r") as log:
        command = [need("h2load"), "--h1", f"-c{CLIENTS}", f"-n{RATE * seconds}"]
        command += ["--rate=1", "--rate-period=1ms", f"--rps={RATE // CLIENTS}"]
        command += ["-H", f":authority: {proxies.HOST}", f"--log-file={log.name}"]
        output = output_of([*command, f"http://{LOOPBACK}:{port}/"])
        millis = [int(took) / 1e3 for _, status, took in map(str.split, log) if status == "200"]
    if len(millis) != RATE * seconds:
        raise LoadTestError(f"requests failed:\n{output}")
    return Run(RATE, median(millis), quantiles(millis, n=100)[-1])


async def misbehave(port: int, trouble: Trouble) -> None:
    while True:
        reader, writer = await asyncio.open_connection(LOOPBACK, port)
        with closing(writer), suppress(OSError):
            await trouble.act(reader, writer)
        await asyncio.sleep(trouble.pause)


async def measure_beside(
    mix: Sequence[Trouble], wakegate: Wakegate, calm: int, seconds: int
) -> Figures:
    async with asyncio.TaskGroup() as tasks:
        clients = [trouble for trouble in mix for _ in range(trouble.clients)]
        misbehaving = [tasks.create_task(misbehave(wakegate.port, trouble)) for trouble in clients]
        await asyncio.sleep(SETTLING_SECONDS)
        before = cpu_seconds(wakegate.pid)
        through = await asyncio.to_thread(paced, wakegate.port, seconds)
        cpu_share = (cpu_seconds(wakegate.pid) - before) / seconds
        direct = await asyncio.to_thread(paced, calm, seconds)
        for task in misbehaving:
            task.cancel()

    def is_empty() -> bool:
        return not any(each["inFlight"] or each["held"] for each in wakegate.status()["revisions"])

    await asyncio.to_thread(wait_until, "the troubled requests to end", is_empty)
    return Figures(through, direct, cpu_share)


def measure(plan: Plan) -> None:
    mixes = {"nothing": ()} | {each.name: (each,) for each in TROUBLES} | {"all of them": TROUBLES}
    [broken] = free_ports(1)
    with (
        spare_cpu() as cpu,
        sample(plan.binary) as calm,
        sample(plan.binary) as rough,
        TemporaryDirectory() as folder,
        asyncio.Runner() as runner,
        closing(runner.run(asyncio.start_server(troubles.broken_pod, LOOPBACK, broken))),
    ):
        path = Path(folder, "apps.yaml")
        path.write_text(manifest(calm, rough, broken))
        with running(plan.binary, "-f", str(path), cpu=cpu) as wakegate:
            runs = plan.alternate(
                list(mixes.values()),
                lambda mix: runner.run(measure_beside(mix, wakegate, calm, plan.seconds)),
            )
    print(f"Milliseconds for one App at {RATE:,} requests a second: {plan}\n")
    heading("the other App has", "p50", "p99", "p99 without wakegate", "wakegate's CPU, %")
    for name, own in zip(mixes, runs, strict=True):
        p50, p99 = [each.through.p50 for each in own], [each.through.p99 for each in own]
        direct, cpu_used = [each.direct.p99 for each in own], [each.cpu_share * 100 for each in own]
        row(name, spread(p50, 2), spread(p99, 2), spread(direct, 2), spread(cpu_used))
    print()
