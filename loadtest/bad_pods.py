"""Failed requests and p99 while one pod of four fails, is slow, or is gone."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from statistics import quantiles

from . import faulty_pod, leastconn
from .cases import Case
from .faulty_pod import Fault, Pod
from .paced_client import PacedClient
from .programs import LoadTestError, server, spare_cpu
from .proxies import WAKEGATE, Proxy, prepared
from .rounds import Plan
from .table import heading, row, spread

CASE = Case("bad-pods", pods=4)
RATE = 200
WARM_UP_REQUESTS = 100
TIMEOUT_SECONDS = 5
# At the default length, a run must outlast the 3 s that it may take to notice a pod that is gone.
LENGTH_FACTOR = 2


@dataclass(frozen=True)
class Figures:
    failed: int
    p99: float


def measure(plan: Plan) -> None:
    proxies = (WAKEGATE, *leastconn.FOR_BAD_PODS)
    plan = Plan(plan.binary, plan.runs, plan.seconds * LENGTH_FACTOR)
    print(f"{RATE * plan.seconds:,} requests with one bad pod of {CASE.pods}: {plan}\n")
    columns = [f"{figure}: {proxy.name}" for figure in ("failed", "p99 ms") for proxy in proxies]
    heading("the pod", *columns)
    with spare_cpu() as cpu:
        for fault in Fault:
            runs = [asyncio.run(one_run(plan, proxies, fault, cpu)) for _ in range(plan.runs)]
            by_proxy = list(zip(*runs, strict=True))
            failed = [spread([run.failed for run in own]) for own in by_proxy]
            row(fault.value, *failed, *(spread([run.p99 for run in own]) for own in by_proxy))
    print()


async def one_run(plan: Plan, proxies: Sequence[Proxy], fault: Fault, cpu: int) -> list[Figures]:
    """The proxies mostly wait, so they run at the same time, each with pods of its own."""
    async with AsyncExitStack() as stack:
        subjects = []
        for proxy in proxies:
            pods = [await stack.enter_async_context(faulty_pod.serving()) for _ in range(CASE.pods)]
            setup = stack.enter_context(prepared(plan.binary, CASE, [pod.port for pod in pods]))
            stack.enter_context(server(proxy.command(setup), setup.port, cpu))
            client = stack.enter_context(closing(PacedClient(setup.port)))
            subjects.append((proxy.name, client, pods[0]))
        await asyncio.gather(*(warm_up(*subject) for subject in subjects))
        return await asyncio.gather(
            *(with_fault(client, pod, fault, plan.seconds) for _, client, pod in subjects)
        )


async def warm_up(name: str, client: PacedClient, pod: Pod) -> None:
    outcomes = await client.send(WARM_UP_REQUESTS, RATE, TIMEOUT_SECONDS)
    if not all(outcome.is_ok for outcome in outcomes):
        raise LoadTestError(f"requests through {name} failed while every pod was healthy")
    if not pod.requests:
        raise LoadTestError(f"{name} did not use the pod that was to get the fault")


async def with_fault(client: PacedClient, pod: Pod, fault: Fault, seconds: int) -> Figures:
    pod.inject(fault)
    outcomes = await client.send(RATE * seconds, RATE, TIMEOUT_SECONDS)
    millis = [(outcome.ended - outcome.due) * 1e3 for outcome in outcomes]
    failed = sum(not outcome.is_ok for outcome in outcomes)
    return Figures(failed, quantiles(millis, n=100, method="inclusive")[-1])
