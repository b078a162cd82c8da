"""asyncio.timeout for Python 3.10. The async-timeout package's cannot be expired from a callback."""

import asyncio


class Timeout:
    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._timer: asyncio.TimerHandle | None = None
        self._expired = False

    async def __aenter__(self) -> "Timeout":
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        if self._seconds is not None:
            self.reschedule(task.get_loop().time() + self._seconds)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
        if self._expired and kind is asyncio.CancelledError:
            raise asyncio.TimeoutError

    def reschedule(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._task.get_loop().call_at(when, self._expire)

    def _expire(self) -> None:
        self._expired = True
        self._task.cancel()


timeout = Timeout
