"""Each App's clients, which come and go so that it wakes, grows, shrinks and sleeps."""

import asyncio
import random
import time
from dataclasses import dataclass

from .clients import Address, BrokenError, Http1, Http2
from .history import History, Request
from .installation import replica_behind

HTTP1_KINDS = ["GET"] * 10 + ["POST"] * 20 + ["events", "WebSocket"]
SLEEPS_MILLIS = (0, 0, 5, 5, 20, 20, 100, 100, 400, 1500)
ABANDONED_SHARE = 0.05
PATIENCE_SECONDS = 90
# Each phase gives the number of clients for each protocol, and its least and most seconds.
PHASES = ((3, 8, 14), (1, 15, 25), (0, 3, 25))


@dataclass
class Traffic:
    history: History
    app: str
    address: Address

    async def run(self, stop: asyncio.Event) -> None:
        host = f"{self.app}.localhost"
        # These clients outlive the phases, so some are idle when their App sleeps or their replica
        # stops.
        http1 = [Http1(self.address, host) for _ in range(PHASES[0][0])]
        http2 = Http2(self.address, host)
        try:
            while not stop.is_set():
                for clients, least, most in PHASES:
                    end = time.monotonic() + random.uniform(least, most)
                    async with asyncio.TaskGroup() as tasks:
                        for client in http1[:clients]:
                            tasks.create_task(self.browse(client, end, stop))
                            tasks.create_task(self.browse(http2, end, stop))
                        while time.monotonic() < end and not stop.is_set():
                            await asyncio.sleep(0.2)
        finally:
            http2.close()
            for client in http1:
                client.close()

    async def browse(self, client: Http1 | Http2, end: float, stop: asyncio.Event) -> None:
        while time.monotonic() < end and not stop.is_set():
            http2_kind = "gRPC" if self.app == "rpc" else "HTTP/2 POST"
            kind = random.choice(HTTP1_KINDS) if isinstance(client, Http1) else http2_kind
            request = Request(len(self.history.requests), self.app, kind, time.monotonic())
            self.history.requests.append(request)
            await self.follow(client, request)
            await asyncio.sleep(random.uniform(0, 0.3))

    async def follow(self, client: Http1 | Http2, request: Request) -> None:
        leaves = random.random() < ABANDONED_SHARE
        sleep = 1000 if leaves else random.choice(SLEEPS_MILLIS)
        try:
            async with asyncio.timeout(random.random() ** 3 if leaves else PATIENCE_SECONDS):
                await client.send(request, sleep)
        except (BrokenError, OSError, EOFError) as error:
            request.abandoned = leaves and isinstance(error, TimeoutError)
            request.fault = None if request.abandoned else repr(error)[:200]
        request.ended = time.monotonic()
        if request.fault and request.port:
            request.replica = replica_behind(self.address[0], request.port)
