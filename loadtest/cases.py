"""The kinds of traffic that are measured, one row each."""

from dataclasses import dataclass
from typing import Literal

LARGE = 256 << 10


@dataclass(frozen=True)
class Case:
    name: str
    client: Literal["http1", "http2", "grpc", "websocket"] = "http1"
    backend: Literal["http1", "h2c"] = "http1"
    tls: bool = False
    download: int = 0
    """Bytes in each answer; 0 is the sample app's one line."""
    upload: int = 0
    """Bytes in each request. A WebSocket message is echoed."""
    keep_alive: bool = True
    concurrency: int = 64
    browser: bool = False
    """Each request has the headers of a browser that is signed in."""
    slow_clients: int = 0
    """Beside those that are counted."""
    threads: int = 1
    limit: int = 0
    """The most requests open to one pod; 0 is no limit."""
    pods: int = 1
    routes: int = 1
    """All but one belong to sleeping Apps."""
    is_untuned: bool = False
    """A guided build has not seen it."""

    @property
    def is_large(self) -> bool:
        return max(self.download, self.upload) >= LARGE

    @property
    def target(self) -> str:
        return f"/?size={self.download}" if self.download else "/"


PLAIN = Case("http1")
CASES = [
    PLAIN,
    Case("http1-download", download=LARGE),
    Case("http1-upload", upload=LARGE),
    Case("http1-connect", keep_alive=False),
    Case("h2c-http1", client="http2"),
    Case("h2c-h2c", client="http2", backend="h2c"),
    Case("h2c-download", client="http2", backend="h2c", download=LARGE),
    Case("h2c-upload", client="http2", backend="h2c", upload=LARGE),
    Case("tls-http1", tls=True),
    Case("tls-h2", client="http2", tls=True),
    Case("tls-download", tls=True, download=LARGE),
    Case("grpc", client="grpc", backend="h2c", upload=64, download=64),
    Case("grpc-large", client="grpc", backend="h2c", upload=LARGE, download=LARGE),
    Case("websocket", client="websocket", upload=64),
    Case("websocket-large", client="websocket", upload=LARGE),
    Case("browser-http1", browser=True, is_untuned=True),
    Case("browser-h2", client="http2", tls=True, browser=True, is_untuned=True),
    Case("slow-clients", slow_clients=500, is_untuned=True),
    Case("tenfold-connections", concurrency=640, is_untuned=True),
    Case("tenfold-download", download=10 * LARGE, is_untuned=True),
]
# These cases compare settings of wakegate, so the other proxies do not run them.
SETTINGS = [
    Case("a hard limit, not reached", limit=100),
    Case("a hard limit, half the requests held", limit=32),
    Case("100 pods", pods=100),
    Case("10,000 routes", routes=10_000),
]

BROWSER_HEADERS = {
    "user-agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.0.0 Safari/537.36",
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "accept-encoding": "gzip, deflate, br, zstd",
    "accept-language": "en-GB,en;q=0.9,de;q=0.8",
    "cache-control": "max-age=0",
    "referer": "https://bench.localhost/catalogue/shoes?page=2&sort=price",
    "sec-ch-ua": '"Chromium";v="140", "Not=A?Brand";v="24"',
    "sec-ch-ua-mobile": "?0",
    "sec-ch-ua-platform": '"Linux"',
    "sec-fetch-dest": "document",
    "sec-fetch-mode": "navigate",
    "sec-fetch-site": "same-origin",
    "sec-fetch-user": "?1",
    "upgrade-insecure-requests": "1",
    "priority": "u=0, i",
    "cookie": "; ".join(f"cookie{number}={'0123456789abcdef' * 7}" for number in range(8)),
}
