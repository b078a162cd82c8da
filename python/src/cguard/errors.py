"""What cguard raises. A loader's own exception, and the server's errors such as WRONGTYPE, pass through."""


class CguardError(Exception):
    pass


class Refused(CguardError):
    """There was nothing to serve, and this caller was not to load. `retry_after` is in seconds."""

    reason = ""

    def __init__(self, key: str, retry_after: float) -> None:
        super().__init__(key, retry_after)
        self.key = key
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.key!r}: {self.reason}; retry in {self.retry_after:g} s"


class Busy(Refused):
    reason = "another caller is still loading it"


class Failed(Refused):
    reason = "its last load failed a moment ago"


class Shed(Refused):
    reason = "the origin has no room for another load"


class Unavailable(CguardError):
    """Redis is down, frozen or refusing writes. Reads never raise this: they load directly."""


class NotDelivered(Unavailable):
    """An invalidation did not reach Redis. If `queued`, it is replayed for as long as this process lives."""

    def __init__(self, key: str, queued: bool) -> None:
        super().__init__(key, queued)
        self.key = key
        self.queued = queued

    def __str__(self) -> str:
        fate = "this process will replay it" if self.queued else "too many are waiting to queue another"
        return f"the invalidation of {self.key!r} did not reach Redis; {fate}"


class ModuleMissing(CguardError):
    pass


class SerializationError(CguardError):
    pass


class LockNotAcquired(CguardError):
    pass


class LockLost(CguardError):
    """The lock ran out or was taken away while it was meant to be held."""


class RebuildError(CguardError):
    """The rebuild was abandoned. The filter still has every id that it had."""


class RebuildRunning(RebuildError):
    pass
