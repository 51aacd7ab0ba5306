"""HTTP/2 frames, for clients that must do what a library would not let them."""

from collections.abc import Mapping

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
REFUSED_STREAM, CANCEL = 7, 8
HEAD_SIZE = 9
# This is the index of `:status: 200` in HPACK's static table.
STATUS_200 = b"\x88"


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0)


def request(stream: int, method: str, host: str, target: str, more: Mapping[str, str]) -> bytes:
    """Encodes headers that a body will follow. Names and values must be under 127 bytes."""
    fields = {":method": method, ":scheme": "http", ":authority": host, ":path": target, **more}
    block = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items())
    return frame(HEADERS, END_HEADERS, stream, block.encode("ascii"))


def cancel(stream: int) -> bytes:
    return frame(RST_STREAM, 0, stream, CANCEL.to_bytes(4))
