"""One blocking API over both guards, so that a test is written once.

An asyncio guard runs on a loop in another thread. Its loaders and callbacks are awaited in worker threads,
so they may block, and may call the guard again.
"""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import threading
import time
from concurrent.futures import Future

import cguard
import cguard.asyncio
import redis
import redis.asyncio

from harness import wait_until

PATIENCE = 30
"""Seconds after which something that should have happened has not."""


def background(function, *args, **kwargs):
    """Calls the function in a new thread, and returns its future."""
    future = Future()
    future.set_running_or_notify_cancel()

    def work():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return future


def outcomes(futures):
    """Each result, or exception."""
    return [future.exception(PATIENCE) or future.result() for future in futures]


def timed(function, *args, **kwargs):
    started = time.monotonic()
    return function(*args, **kwargs), time.monotonic() - started


def never(*args):
    raise AssertionError(f"the origin was asked for {args}")


class Origin:
    """A loader that counts its calls. It reads `value` first, and a held one returns only once released."""

    def __init__(self, value="row", held=False):
        self.value, self.calls = value, []
        self.running = self.most_running = 0
        self._lock, self._open = threading.Lock(), threading.Event()
        if not held:
            self.release()

    def __call__(self, *args):
        with self._lock:
            value = self.value
            self.calls.append(args)
            self.running += 1
            self.most_running = max(self.most_running, self.running)
        try:
            assert self._open.wait(2 * PATIENCE)
            if isinstance(value, Exception):
                raise value
            return value(*args) if callable(value) else value
        finally:
            with self._lock:
                self.running -= 1

    @property
    def loads(self):
        return len(self.calls)

    def release(self):
        self._open.set()

    def wait_for(self, loads=1):
        wait_until(lambda: self.loads >= loads, what=f"{loads} loads")


class Threads:
    name, redis, Guard = "threads", redis, cguard.Guard

    def __init__(self):
        self._stack = contextlib.ExitStack()

    def guard(self, target, settings=None, **defaults):
        """`target` is a URL, anything with a `url`, or a client of `self.redis`. `settings` is a dict.

        The timeout is long unless it is given, so that a busy machine is not taken for an outage.
        """
        target = getattr(target, "url", target)
        make = self.Guard.from_url if isinstance(target, str) else self.Guard
        settings = cguard.Settings(**{"timeout": PATIENCE} | (settings or {}))
        guard = self.blocking(make(target, settings, **{"ttl": 600} | defaults))
        self._stack.callback(guard.close)
        return guard

    def blocking(self, thing):
        return thing

    def close(self):
        self._stack.close()


class Tasks(Threads):
    name, redis, Guard = "asyncio", redis.asyncio, cguard.asyncio.Guard

    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self.errors = []
        self.loop.set_exception_handler(lambda _, context: self.errors.append(context))
        self._running = background(self.loop.run_forever)

    def run(self, function, *args, **kwargs):
        """Calls the function on the loop, and awaits what it returns."""

        async def call():
            result = function(*args, **kwargs)
            return await result if inspect.iscoroutine(result) else result

        return asyncio.run_coroutine_threadsafe(call(), self.loop).result(3 * PATIENCE)

    def blocking(self, thing):
        return Blocking(self, thing)

    def close(self):
        super().close()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._running.result(PATIENCE)
        self.loop.close()
        assert self.errors == []


FLAVOURS = {flavour.name: flavour for flavour in (Threads, Tasks)}


def awaitable(function):
    if not callable(function):
        return function

    @functools.wraps(function, updated=())
    async def call(*args, **kwargs):
        return await asyncio.wrap_future(background(function, *args, **kwargs))

    return call


class Blocking:
    """An asyncio guard, lock, filter, keeper or cached function. `raw` is the thing itself."""

    WRAPPED = (cguard.asyncio.Lock, cguard.asyncio.Filter, cguard.Keeper)
    CALLBACKS = ("fallback", "on_lost", "progress")

    def __init__(self, app, raw):
        self._app, self.raw = app, raw

    def __getattr__(self, name):
        member = getattr(self.raw, name)
        return functools.partial(self._call, member) if inspect.isroutine(member) else member

    def _call(self, method, /, *args, **options):
        result = self._app.run(method, *map(awaitable, args), **self._options(options))
        return Blocking(self._app, result) if isinstance(result, self.WRAPPED) else result

    def _options(self, options):
        return {name: awaitable(v) if name in self.CALLBACKS else v for name, v in options.items()}

    def cached(self, template, **options):
        decorate = self.raw.cached(template, **self._options(options))
        return lambda function: Blocking(self._app, decorate(awaitable(function)))

    def __call__(self, *args, **kwargs):
        return self._app.run(self.raw, *args, **kwargs)

    def __get__(self, instance, owner):
        return self if instance is None else functools.partial(self, instance)

    def __enter__(self):
        self._app.run(self.raw.__aenter__)
        return self

    def __exit__(self, *error):
        self._app.run(self.raw.__aexit__, *error)
