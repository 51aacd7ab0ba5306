"""A client that sends GETs at a fixed rate, and records each failure instead of stopping."""

import asyncio
import re
import time
from asyncio import StreamReader, StreamWriter
from dataclasses import dataclass

from .programs import LOOPBACK
from .proxies import HOST
from .wakegate import get_request


@dataclass(frozen=True)
class Outcome:
    is_ok: bool
    due: float
    ended: float


class PacedClient:
    """Keeps its connections, opens another when none is idle, and never retries."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.idle: list[tuple[StreamReader, StreamWriter]] = []

    def close(self) -> None:
        for _, writer in self.idle:
            writer.close()

    async def send(self, count: int, rate: int, timeout: float) -> list[Outcome]:
        start = time.monotonic()
        requests = []
        for number in range(count):
            due = start + number / rate
            await asyncio.sleep(due - time.monotonic())
            requests.append(asyncio.create_task(self.request(due, timeout)))
        return await asyncio.gather(*requests)

    async def request(self, due: float, timeout: float) -> Outcome:
        try:
            async with asyncio.timeout(timeout):
                is_ok = await self.exchange()
        except (OSError, EOFError):
            is_ok = False
        return Outcome(is_ok, due, time.monotonic())

    async def connection(self) -> tuple[StreamReader, StreamWriter]:
        while self.idle:
            reader, writer = self.idle.pop()
            if not reader.at_eof():
                return reader, writer
            writer.close()
        return await asyncio.open_connection(LOOPBACK, self.port)

    async def exchange(self) -> bool:
        reader, writer = await self.connection()
        is_reusable = False
        try:
            writer.write(get_request(HOST))
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            # Every app in these tests states its length.
            length = re.search(rb"\ncontent-length: *(\d+)", head)
            if not length:
                return False
            await reader.readexactly(int(length[1]))
            is_reusable = head.startswith(b"http/1.1") and b"\nconnection: close" not in head
            return head.split()[1] == b"200"
        finally:
            if is_reusable:
                self.idle.append((reader, writer))
            else:
                writer.close()
