"""Injects faults on purpose, to show that each check of the soak can fail."""

import asyncio
import time

from .clients import Address, Connection, Http1
from .events import Events, end
from .history import Request

CHECKS = {"losses", "journal", "repeats", "counts", "memory", "descriptors"}
LEAKS_A_SECOND = 5
LARGE_REQUEST = b"GET / HTTP/1.1\r\nHost: none.localhost\r\nPadding: " + b"x" * 90_000 + b"\r\n\r\n"


async def inject_faults(events: Events, address: Address, stop: asyncio.Event) -> list[Connection]:
    """Returns the connections that it has leaked, which must stay open until the checks."""
    requests = events.history.requests

    def enter() -> Request:
        requests.append(Request(len(requests), "rpc", "POST", time.monotonic()))
        return requests[-1]

    # This request is recorded as successful, although no pod has seen it.
    enter()
    client, repeated, doomed = Http1(address, "rpc.localhost"), enter(), enter()
    await client.send(repeated, 0)
    await client.send(repeated, 0)
    # This request's pod is killed without an entry in the history.
    sending = asyncio.create_task(client.send(doomed, 60_000))
    while not sending.done():
        await asyncio.sleep(1)
        for pod in await asyncio.to_thread(events.installation.pods, "app=rpc"):
            if pod.name in events.installation.arrivals().get(doomed.id, ()):
                await asyncio.to_thread(end, pod, None)
    doomed.fault, doomed.ended = repr(sending.exception()), time.monotonic()

    leaked = []
    while not stop.is_set():
        await asyncio.sleep(1 / LEAKS_A_SECOND)
        if events.long_lived:
            leaked.append(await Connection.open((events.long_lived.address, 8080)))
            leaked[-1].writer.write(LARGE_REQUEST)
    return leaked
