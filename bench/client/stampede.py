"""What a stampede costs the origin and the callers, when the load goes well and when it does not."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import cguard
import cguard.asyncio

from bench.client.herd import CALLERS_EACH, PROCESSES, ROW, Library, Origin, Trial, Trouble, stampede
from bench.client.libraries import LOCK_SECONDS, TTL, cashews_cache, cashews_for_stampedes, dogpile_region
from bench.contest import interleaved, ratio_check
from bench.result import Check, Result, Target, at_least, at_most
from bench.stage import open_stage
from bench.step import WrongReply
from bench.workload import Workload


def _threads(url: str, origin: Origin) -> Callable[[int], Any]:
    return cguard.Guard.from_url(url).cached("user:{user}", ttl=TTL, lease=LOCK_SECONDS)(origin.load)


def _tasks(url: str, origin: Origin) -> Callable[[int], Any]:
    guard = cguard.asyncio.Guard.from_url(url)
    return guard.cached("user:{user}", ttl=TTL, lease=LOCK_SECONDS)(origin.load_async)


def _dogpile(poll: float) -> Library:
    def reader(url: str, origin: Origin) -> Callable[[int], Any]:
        region = dogpile_region(url, poll)
        return lambda user: region.get_or_create(f"user:{user}", lambda: origin.load(user))

    return Library("dogpile.cache", f"dogpile.cache, polling at {1000 * poll:g} ms", reader, is_async=False)


def _cashews(poll: float) -> Library:
    def reader(url: str, origin: Origin) -> Callable[[int], Any]:
        return cashews_for_stampedes(cashews_cache(url), origin.load_async, poll)

    return Library("cashews", f"cashews, polling at {1000 * poll:g} ms", reader, is_async=True)


OURS = [
    Library("cguard", "cguard threads", _threads, is_async=False),
    Library("cguard", "cguard asyncio", _tasks, is_async=True),
]
EVERY_POLL = [*map(_dogpile, (0, 0.002, 0.01, 0.03)), *map(_cashews, (0, 0.001))]
# Where seconds are at stake, the interval hardly shows.
ONE_POLL = [_dogpile(0.01), _cashews(0)]
# Its trials take seconds each.
DOGPILE_ROUNDS = 3


@dataclass(frozen=True)
class Stampede:
    name: str
    title: str
    trouble: Trouble
    # What the end of the first load is, in this case. The last answer is timed from it.
    event: str
    loads: int = 1
    peers: Sequence[Library] = tuple(ONE_POLL)
    sooner: Target | None = None
    varies: tuple[str, ...] = ()

    def run(self, workload: Workload) -> Result:
        libraries = [*OURS, *self.peers]
        # Each trial has new processes and its own rehearsal, so the first round counts.
        rounds = workload.rounds if self.sooner else 1
        trials: dict[Library, list[Trial]] = {library: [] for library in libraries}
        with open_stage(workload) as stage:
            for turn, index in interleaved(len(libraries), rounds - 1):
                library = libraries[index]
                if library.family == "dogpile.cache" and turn >= DOGPILE_ROUNDS:
                    continue
                stage.call("FLUSHALL")
                trials[library].append(trial := stampede(stage.server.url, library, self.trouble))
                self._verify(library, trial)

        result = Result(notes=[f"{PROCESSES} processes x {CALLERS_EACH} callers"])
        for library, its_trials in trials.items():
            self._add_row(result, library, its_trials)
        if self.sooner:
            lags = {library: [_lag_ms(trial) for trial in trials[library]] for library in libraries}
            for family in dict.fromkeys(peer.family for peer in self.peers):
                best = min((lags[peer] for peer in self.peers if peer.family == family), key=median)
                result.checks += [
                    ratio_check(f"best {family}", lags[ours][: len(best)], best, self.sooner, ours.name)
                    for ours in OURS
                ]
        return result

    def _verify(self, library: Library, trial: Trial) -> None:
        if not trial.load_ends:
            raise WrongReply(f"{library.name}: nothing was loaded")
        for answer in trial.answers:
            if not answer.error and (self.trouble.raises or answer.row != ROW):
                raise WrongReply(f"{library.name}: a caller got {answer.row!r}")

    def _add_row(self, result: Result, library: Library, trials: list[Trial]) -> None:
        loads = max(len(trial.load_ends) for trial in trials)
        errors = Counter(answer.error for trial in trials for answer in trial.answers if answer.error)
        result.table[library.name] = {
            "trials": len(trials),
            "most loads": loads,
            "errors": errors.total(),
            "longest call ms": median(1000 * (_last_answer(trial) - trial.start) for trial in trials),
            f"last after {self.event} ms": median(map(_lag_ms, trials)),
        }
        if errors:
            result.notes.append(f"{library.name}: " + ", ".join(f"{n} {name}" for name, n in errors.items()))
        if library in OURS:
            result.checks.append(Check(f"{library.name}: loads", loads, "", at_most(must=self.loads)))
            if errors and not self.trouble.raises:
                result.checks.append(Check(f"{library.name}: errors", errors.total(), "", at_most(must=0)))


def _last_answer(trial: Trial) -> float:
    return max(answer.at for answer in trial.answers)


def _lag_ms(trial: Trial) -> float:
    """From the loader's return, which every library shares, so the write of the value is included."""
    return 1000 * (_last_answer(trial) - trial.load_ends[0])


STAMPEDES = [
    Stampede(
        "stampede-cold",
        "A cold key with a 50 ms load",
        Trouble(),
        "fill",
        peers=EVERY_POLL,
        sooner=at_least(must=2),
    ),
    # Three tries before the server backs off, and then one in each process.
    Stampede(
        "stampede-raises",
        "A 50 ms load that always raises",
        Trouble(raises=True),
        "failure",
        loads=3 + PROCESSES,
    ),
    Stampede(
        "stampede-killed",
        "The first loader's process is killed, holding a 1 s lock",
        Trouble(kills_first_loader=True),
        "kill",
        loads=2,
    ),
    Stampede("stampede-slow", "A 2.5 s load under a 1 s lock", Trouble(load_seconds=2.5), "fill"),
]
