"""A live server against a reference model of the contract, with a clock that the test steps."""

import math
from dataclasses import dataclass, field

import pytest
import redis
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support.clock import Clock

# Time moves by thousands of seconds. No sum of these ends on a thousand, so real time decides nothing.
STEP, WINDOW, GRACE, SPAN, LIMIT, RETRIES, BACKOFF = 1000, 1200, 1200, 2500, 4, 1, 500
durations = st.sampled_from([500, 1500, 2500])
keys = st.sampled_from("ab")
items = st.sampled_from("xyz")
tags = st.sampled_from("st")
grants_ago = st.sampled_from([1, 1, 1, 2, 3])


@dataclass
class Entry:
    value: str | None = None
    absent: bool = False
    fresh_until: float = 0
    stale_until: float = 0
    may_fill: list = field(default_factory=list)
    holder: int = 0
    lease_until: float = 0
    kept_until: float = 0
    backoff_until: float = 0
    hold_until: float = 0
    failures: int = 0
    tags: frozenset = frozenset()

    @property
    def expires_at(self):
        return max(self.stale_until, self.hold_until or max(self.kept_until, self.backoff_until))

    def revoked(self, hold_until=0):
        ends = self.fresh_until, self.stale_until
        return Entry(self.value, self.absent, *ends, hold_until=hold_until, tags=self.tags)

    def invalidated(self, now, soft, hold):
        new = Entry(hold_until=max(self.hold_until, now + hold if hold else 0))
        stale_until = self.stale_until - max(0, self.fresh_until - now)
        if soft and self.value is not None and now < stale_until:
            new.value, new.stale_until, new.tags = self.value, stale_until, self.tags
        return new


@dataclass
class Barrier:
    """A tag's invalidations: the last token before the latest, and the end of their holds."""

    token: int = 0
    hold_until: float = 0

    def stops(self, token, granted_at, now):
        return token <= self.token or granted_at < self.hold_until <= now


@dataclass
class Text:
    value: str
    expires_at: float


class Contract(RuleBasedStateMachine):
    def __init__(self, r, clock):
        super().__init__()
        self.r, self.clock = r, clock
        r("FLUSHALL")
        clock.step(r, 3 * STEP)  # Past the last run's holds.
        self.barriers, self.granted_at, self.reloaded_at = {tag: Barrier() for tag in "st"}, {}, 0
        self.permits, self.permit_tokens = {}, [1, 1, 1]
        self.now, self.writes, self.last_token = 0, 0, 0
        self.keys = {}
        self.tokens = {key: [1, 1, 1] for key in "ab"}
        self.admitted = []
        self.items, self.state, self.rebuild = set(), "missing", None

    def granted(self, token, key=None):
        assert token > self.last_token
        self.last_token, self.granted_at[token] = token, self.now
        if key:
            self.tokens[key].append(token)

    def entry(self, key):
        return self.keys[key] if isinstance(self.keys.get(key), Entry) else Entry()

    def spend(self):
        allowed = sum(at > self.now - SPAN for at in self.admitted) < LIMIT
        self.admitted += [self.now] * allowed
        return allowed

    def expected_read(self, key, mode, item, budget):
        """The verdict, the value, and whether a lease goes with them."""
        if isinstance(text := self.keys.get(key), Text):
            return "hit", text.value, False
        entry = self.entry(key)
        if self.now < entry.fresh_until:
            return "negative" if entry.absent else "hit", entry.value, False
        stale = entry.value is not None and self.now < entry.stale_until
        refusal = (
            "failed" if self.now < entry.backoff_until else "busy" if self.now < entry.lease_until else None
        )
        if stale and not mode:
            return "stale", entry.value, not refusal and (not budget or self.spend())
        if item and self.state == "gating" and item not in self.items:
            return "filtered", None, False
        if refusal := refusal or (budget and not self.spend() and "shed"):
            return (
                ("stale", entry.value, False) if stale and mode == "STALEONERROR" else (refusal, None, False)
            )
        return "miss", None, True

    @rule(
        key=keys,
        lease=durations,
        mode=st.sampled_from(["", "", "NOSTALE", "STALEONERROR"]),
        item=st.none() | items,
        budget=st.booleans(),
    )
    def get(self, key, lease, mode, item, budget):
        options = (
            f"LEASE {lease} {mode}" + f" FILTER f {item}" * bool(item) + f" BUDGET r {LIMIT} {SPAN}" * budget
        )
        read = self.r.get(key, options)
        assert (read.verdict, read.value, bool(read.token)) == self.expected_read(key, mode, item, budget)
        if read.token:
            self.granted(read.token, key)
            entry = self.keys.setdefault(key, Entry())
            entry.may_fill.append(read.token)
            entry.holder = read.token
            self.lease_for(entry, lease)

    def lease_for(self, entry, seconds):
        entry.lease_until = self.now + seconds
        entry.kept_until = max(entry.kept_until, entry.lease_until + GRACE)

    @rule(
        key=keys,
        ttl=durations,
        window=st.sampled_from([0, WINDOW, math.inf, None]),
        ago=st.none() | grants_ago,
        tags=st.frozensets(tags),
    )
    def fill(self, key, ttl, window, ago, tags):
        """A window of None stands for an absence."""
        self.writes += 1
        value = None if window is None else f"v{self.writes}"
        command = f"CGUARD.SETNULL {key}" if value is None else f"CGUARD.SET {key} {value}"
        stale = {WINDOW: f"STALE {WINDOW}", math.inf: "STALE FOREVER"}.get(window, "")
        token, old = ago and self.tokens[key][-ago], self.entry(key)
        options = f" TOKEN {token}" * bool(token) + f" TAGS {len(tags)} {' '.join(tags)}" * bool(tags)
        stored = self.r(f"{command} EX {ttl} JITTER 0 {stale}{options}")
        allowed = not token or token in old.may_fill
        if allowed and token and tags:
            stopping = {
                t for t, it in self.barriers.items() if it.stops(token, self.granted_at[token], self.now)
            }
            # Another tag's invalidation may have been forgotten, and the server is then unsure.
            allowed = not (tags & stopping) and token > self.reloaded_at and (stored or not stopping)
            if not allowed and old.holder == token and self.now < old.lease_until:
                old.holder = old.lease_until = 0
        assert stored == allowed
        if stored:
            holds = [old.hold_until, *(self.barriers[tag].hold_until for tag in tags)]
            hold_until = max(holds) if max(holds) > self.now else 0
            ends = [min(self.now + ttl + extra, hold_until or math.inf) for extra in (0, window or 0)]
            self.keys[key] = Entry(value, value is None, *ends, hold_until=hold_until, tags=tags)

    @rule(key=keys, ago=grants_ago, backoff=st.none() | durations)
    def fail(self, key, ago, backoff):
        entry, token = self.entry(key), self.tokens[key][-ago]
        assert self.r(f"CGUARD.FAIL {key} {token}" + f" BACKOFF {backoff}" * bool(backoff)) == (
            entry.holder == token
        )
        if entry.holder == token:
            entry.holder, entry.lease_until, entry.failures = 0, 0, entry.failures + 1
            if backoff or entry.failures > RETRIES:
                entry.backoff_until = self.now + (backoff or BACKOFF)

    @rule(tag=tags, how=st.sampled_from(["", "SOFT", "HOLD 500", "HOLD 1500"]))
    def invalidate_tag(self, tag, how):
        self.r(f"CGUARD.TAG.INVALIDATE 1 {tag} {how}")
        hold_until = self.now + int(how[5:]) if "HOLD" in how else 0
        self.barriers[tag] = Barrier(self.last_token, max(hold_until, self.barriers[tag].hold_until))
        for key in [key for key in "ab" if tag in self.entry(key).tags]:
            entry = self.keys[key] = self.entry(key).invalidated(self.now, how == "SOFT", None)
            assert self.r.peek(key)[:2] == ("stale" if entry.value else "miss", entry.value)
            # The key keeps its old TTL until a sweep, at a time that the model cannot know.
            self.r(f"CGUARD.INVALIDATE {key} SOFT" if entry.value else f"DEL {key}")
            if not entry.value:
                del self.keys[key]

    @rule(limit=st.sampled_from([1, 2]), seconds=durations)
    def acquire(self, limit, seconds):
        token = self.r("CGUARD.ACQUIRE p", limit, seconds)
        assert bool(token) == (len(self.permits) < limit)
        if token:
            self.granted(token)
            self.permits[token] = self.now + seconds
            self.permit_tokens.append(token)

    @rule(ago=grants_ago, seconds=st.none() | durations)
    def free_or_extend_permit(self, ago, seconds):
        token = self.permit_tokens[-ago]
        reply = self.r("CGUARD.EXTEND p", token, seconds) if seconds else self.r("CGUARD.UNLOCK p", token)
        assert reply == (token in self.permits)
        if reply:
            self.permits[token] = self.now + (seconds or 0)

    @rule(key=keys, ago=grants_ago, seconds=st.none() | durations)
    def unlock_or_extend(self, key, ago, seconds):
        entry, token = self.entry(key), self.tokens[key][-ago]
        locked = isinstance(self.keys.get(key), Text) and self.keys[key].value == str(token)
        leased = entry.holder == token and self.now < entry.lease_until
        reply = (
            self.r("CGUARD.EXTEND", key, token, seconds) if seconds else self.r("CGUARD.UNLOCK", key, token)
        )
        assert reply == (locked or leased)
        if locked:
            self.keys[key].expires_at = self.now + (seconds or 0)
        elif leased and seconds:
            self.lease_for(entry, seconds)
        elif leased:
            entry.holder = entry.lease_until = 0

    @rule(key=keys, soft=st.booleans(), hold=st.none() | durations)
    def invalidate(self, key, soft, hold):
        reply = self.r(f"CGUARD.INVALIDATE {key}" + " SOFT" * soft + f" HOLD {hold}" * bool(hold))
        assert reply == (key in self.keys)
        self.keys[key] = self.entry(key).invalidated(self.now, soft, hold)

    @rule(key=keys, seconds=durations)
    def lock(self, key, seconds):
        if isinstance(self.keys.get(key), Entry):
            assert self.r.error("CGUARD.LOCK", key, seconds).startswith("WRONGTYPE")
            return
        token = self.r("CGUARD.LOCK", key, seconds)
        assert bool(token) == (key not in self.keys)
        if token:
            self.granted(token, key)
            self.keys[key] = Text(str(token), self.now + seconds)

    @rule(
        key=keys, how=st.sampled_from(["DEL {}", "SET {} plain EX 500", "CGUARD.SETJ {} 500 plain JITTER 0"])
    )
    def overwrite(self, key, how):
        self.r(how.format(key))
        self.keys[key] = Text("plain", 0 if how == "DEL {}" else self.now + 500)

    @rule()
    def rate_limit(self):
        assert self.r("CGUARD.RATELIMIT r", LIMIT, SPAN)[0] == self.spend()

    @rule(item=items)
    def add(self, item):
        assert self.r("CGUARD.BF.ADD f", item) == (item not in self.items)
        self.items.add(item)
        self.state = "partial" if self.state == "missing" else self.state
        if self.rebuild:
            self.rebuild[1].add(item)

    @rule()
    def advance_rebuild(self):
        if not self.rebuild:
            token = self.r("CGUARD.BF.REBUILD f CURRENT")
            self.granted(token)
            self.rebuild, self.state = (token, set()), "partial" if self.state == "missing" else self.state
        else:
            assert self.r("CGUARD.BF.COMMIT f", self.rebuild[0]) == "OK"
            self.items, self.state, self.rebuild = self.rebuild[1], "gating", None

    @rule(how=st.sampled_from(["DEL f", "DEBUG RELOAD"]))
    def lose_adds(self, how):
        self.r(how)
        if how == "DEBUG RELOAD":
            self.reloaded_at = self.last_token
        if self.rebuild:
            with pytest.raises(redis.ResponseError):
                self.r("CGUARD.BF.COMMIT f", self.rebuild[0])
        self.rebuild = None
        if how == "DEL f":
            self.items, self.state = set(), "missing"
        elif self.state == "gating":
            self.state = "unconfirmed"

    @rule()
    def pass_time(self):
        self.clock.step(self.r, STEP)
        self.now += STEP

    @invariant()
    def the_same_keys_exist(self):
        for key, held in list(self.keys.items()):
            if isinstance(held, Entry) and 0 < held.hold_until <= self.now:
                held = self.keys[key] = held.revoked()
            if held.expires_at <= self.now:
                del self.keys[key]
        assert [self.r("EXISTS", key) for key in "ab"] == [key in self.keys for key in "ab"]
        self.permits = {token: until for token, until in self.permits.items() if self.now < until}
        assert self.r("EXISTS p") == bool(self.permits)
        assert self.state == "missing" or self.r.filter_info("f", "STATE") == self.state


def test_server_follows_the_model(start, tmp_path):
    clock = Clock(tmp_path)
    r = start("--cguard.lease-grace", GRACE, "--cguard.filter-error-rate", 1e-12, env=clock.env)
    r("CONFIG SET cguard.retries", RETRIES, "cguard.backoff", BACKOFF)
    run_state_machine_as_test(
        lambda: Contract(r, clock), settings=settings(settings(), max_examples=150, stateful_step_count=60)
    )
