"""Application processes, each with a guard of its own."""

import contextlib
import multiprocessing

from adapter import FLAVOURS, PATIENCE, background, outcomes

# Not a plain fork: the test process has threads.
shared = multiprocessing.get_context("forkserver")
shared.set_forkserver_preload(["cguard.asyncio", "pytest"])


def increment(counter):
    with counter.get_lock():
        counter.value += 1
        return counter.value


def _main(flavour, url, job, args, callers, start, results):
    with contextlib.closing(FLAVOURS[flavour]()) as app:
        guard = app.guard(url)
        guard.health()
        start.wait(PATIENCE)
        results.send(outcomes([background(job, guard, *args) for _ in range(callers)]))


class Fleet:
    """Each caller of each process runs `job(guard, *args)`, a module-level function. They start together."""

    def __init__(self, app, url, job, args, processes, callers):
        self._start, self._args = shared.Barrier(processes + 1), args
        self._pipes, self._processes = [], []
        for _ in range(processes):
            ours, theirs = shared.Pipe(duplex=False)
            process = shared.Process(
                target=_main, args=(app.name, url, job, args, callers, self._start, theirs)
            )
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)

    def start(self):
        self._start.wait(PATIENCE)
        return self

    def results(self):
        """Each caller's result, or exception."""
        assert all(pipe.poll(2 * PATIENCE) for pipe in self._pipes)
        return [result for pipe in self._pipes for result in pipe.recv()]

    def kill(self):
        for process in self._processes:
            process.kill()
            process.join()
