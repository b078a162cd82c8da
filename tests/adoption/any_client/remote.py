"""A client in any language, run by a driver: a program that takes and gives one JSON object a line.

The test sends {"id", "call", "guard", ...}. The driver makes the call without waiting for earlier ones,
and answers {"id", "value"} or {"id", "error": "Class: message"}.

    open                          url, cluster, prefix, timeout: a new guard, under the number in "guard"
    get                           key, options (with the Python client's names)
    invalidate, invalidate_tags   names, options
    created                       key, options
    close

The test plays the origin. The loader of a `get` says {"load": id, "key"} and waits for {"loaded": id} with
a "row" to return, an "error" to throw, or a "get" ({"id", "key", "options"}) whose result it returns.
"""

import itertools
import json
import subprocess
import sys
import threading
from concurrent.futures import Future
from pathlib import Path

from faults import calls

from harness import ROOT, Cluster, wait_until

NODE = ROOT / "node"
DRIVERS = {
    "python": [sys.executable, Path(__file__).with_name("driver.py")],
    **{
        name: ["node", NODE / "test/driver.mjs", name]
        for name in ("ioredis", "redis", "ioredis-5", "redis-5")
    },
}
PATIENT = 30
"""Seconds for a timeout or a lease that a scenario is not about, so that a starved machine passes."""
HELD = object()
"""As a row: the loader waits until the test ends its load."""

ids = itertools.count(1)


class Thrown(Exception):
    pass


class Driver:
    def __init__(self, name):
        assert name == "python" or (NODE / "dist").exists(), "run `make test`, which builds node/"
        self.process = subprocess.Popen(
            DRIVERS[name], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.answers, self.loaders = {}, {}
        self._writing = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, *messages):
        with self._writing:
            self.process.stdin.write("".join(json.dumps(message) + "\n" for message in messages))
            self.process.stdin.flush()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _listen(self):
        for message in map(json.loads, self.process.stdout):
            if "load" in message:
                self.loaders[message["load"]](Load(self, message["load"], message["key"]))
            elif "error" in message:
                self.answers.pop(message["id"]).set_exception(Thrown(message["error"]))
            else:
                self.answers.pop(message["id"]).set_result(message["value"])


class Load:
    def __init__(self, driver, id, key):
        self._driver, self._id, self.key = driver, id, key
        self.is_running = True

    def end(self, row):
        """An exception as the row is thrown."""
        self.order({"error": str(row)} if isinstance(row, Exception) else {"row": row})

    def order(self, order):
        self.is_running = False
        self._driver.send({"loaded": self._id, **order})


class Remote:
    """One guard. Two of them share nothing but the server, like two processes."""

    def __init__(self, driver, place, prefix="", timeout=PATIENT, url=None, **options):
        self.driver, self._number, self.loads = driver, next(ids), []
        cluster = isinstance(place, Cluster)
        self.call(
            "open", url=url or place.url, cluster=cluster, prefix=prefix, timeout=timeout, options=options
        )

    def call(self, call, **fields):
        return result(self._start(call, [{"id": next(ids), **fields}])[0])

    def start(self, keys, row=HELD, **options):
        """Begins a read of each key, and returns their futures."""
        return self._start("get", [self.read(key, row, **options) for key in keys])

    def read(self, key, row=HELD, **options):
        def load(load):
            self.loads.append(load)
            if row is not HELD:  # Not in the listening thread, which a full pipe would block.
                threading.Thread(target=load.end, args=[row]).start()

        self.driver.loaders[id := next(ids)] = load
        return {"id": id, "key": key, "options": {"ttl": 600, "lease": PATIENT, **options}}

    def get(self, key, row, **options):
        return result(self.start([key], row, **options)[0])

    def load(self, index=0):
        """Waits for this guard's first load, or a later one."""
        wait_until(lambda: len(self.loads) > index, what=f"load {index}")
        return self.loads[index]

    def invalidate(self, *names, **options):
        self.call("invalidate", names=names, options=options)

    def invalidate_tags(self, *names, **options):
        self.call("invalidate_tags", names=names, options=options)

    def created(self, key, **options):
        self.call("created", key=key, options=options)

    def _start(self, call, messages):
        futures = {message["id"]: Future() for message in messages}
        self.driver.answers.update(futures)
        self.driver.send(*({"call": call, "guard": self._number, **message} for message in messages))
        return list(futures.values())


def asked(r):
    """How many reads that may grant a lease the server has run."""
    return calls(r, "cguard.fetch") + calls(r, "cguard.get")


def result(future):
    return future.result(timeout=60)


def results(futures):
    """Each value, or the message of its error."""
    return [str(e).partition(": ")[2] if (e := f.exception(timeout=60)) else f.result() for f in futures]
