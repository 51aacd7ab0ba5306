"""Records what happened in a soak. Times are from the monotonic clock."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Request:
    id: int
    app: str
    kind: str
    began: float
    ended: float = 0
    # This is the local port of its connection, once it has been sent.
    port: int | None = None
    abandoned: bool = False
    # A lost request records what the client saw, and the address of the replica that it reached.
    fault: str | None = None
    replica: str | None = None


@dataclass(frozen=True)
class Kill:
    """The end of one process, at some moment between `began` and `ended`."""

    pod: str
    address: str
    began: float
    ended: float
    # For a replica, this is when its successor, which has the same address, was seen to be ready.
    back: float | None = None


@dataclass(frozen=True)
class Reading:
    """The memory and descriptors of the replica that is never stopped."""

    mib: float
    descriptors: float


@dataclass
class History:
    requests: list[Request] = field(default_factory=list)
    events: Counter[str] = field(default_factory=Counter)
    kills: list[Kill] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
