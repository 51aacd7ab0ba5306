"""A pod that is healthy until it is given a fault."""

import asyncio
import ctypes
import socket
import struct
from asyncio import StreamReader, StreamWriter
from asyncio.trsock import TransportSocket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from enum import Enum

from .held import RESET
from .programs import LOOPBACK

HEALTHY_SECONDS = 0.05
SLOW_SECONDS = 1
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
ERROR = b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\n\r\n"
# Python's socket module has no name for these two.
SO_ATTACH_FILTER = 26
BPF_RET = 6


class Fault(Enum):
    ERRORS = "answers 500 at once"
    HANGS_UP = "hangs up at once"
    SLOW = f"takes {SLOW_SECONDS} s"
    GONE = "drops all packets"


def drop_all_packets(target: TransportSocket) -> None:
    """Attaches a filter that keeps 0 bytes of each packet, so that TCP acknowledges nothing."""
    instruction = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RET, 0, 0, 0))
    program = struct.pack("HP", 1, ctypes.addressof(instruction))
    target.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)


class Pod:
    def __init__(self) -> None:
        self.listener = socket.create_server((LOOPBACK, 0))
        self.port: int = self.listener.getsockname()[1]
        self.connections: set[StreamWriter] = set()
        self.fault: Fault | None = None
        self.requests = 0

    def inject(self, fault: Fault) -> None:
        self.fault = fault
        if fault is Fault.GONE:
            drop_all_packets(TransportSocket(self.listener))
            for writer in self.connections:
                if not writer.is_closing():
                    drop_all_packets(writer.get_extra_info("socket"))

    async def serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        self.connections.add(writer)
        accepted = writer.get_extra_info("socket")
        with suppress(OSError, EOFError, asyncio.CancelledError):
            # This connection may have been waiting to be accepted when the fault began.
            if self.fault is Fault.GONE:
                drop_all_packets(accepted)
            while await reader.readuntil(b"\r\n\r\n") and self.fault is not Fault.HANGS_UP:
                self.requests += 1
                writer.write(await self.answer())
        self.connections.remove(writer)
        if self.fault is Fault.GONE and not writer.is_closing():
            # An orderly close would wait for an acknowledgement that the filter drops.
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET)
        writer.close()

    async def answer(self) -> bytes:
        if self.fault is Fault.ERRORS:
            return ERROR
        await asyncio.sleep(SLOW_SECONDS if self.fault is Fault.SLOW else HEALTHY_SECONDS)
        return OK


@asynccontextmanager
async def serving() -> AsyncIterator[Pod]:
    """Stops listening at the end of the block. Open connections end with the event loop."""
    pod = Pod()
    server = await asyncio.start_server(pod.serve, sock=pod.listener, backlog=1024)
    try:
        yield pod
    finally:
        server.close()
