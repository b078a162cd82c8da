"""Tags beside cashews's and the usual recipe, a set of keys for each tag. Permits beside semaphores."""

import asyncio
import json
import time
import uuid
from dataclasses import replace
from typing import Any

from bench.client.callers import Origin, Tasks, Threads
from bench.client.libraries import TTL, cashews_cache
from bench.client.timing import CLIENT, SERVER, WALL, Calls, Way
from bench.result import at_least, at_most

TAGS = ["owner:{user}", "shop:1", "catalog"]
PERMITS = 10
SLOW_LOAD = 0.01
ACQUIRE = """
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, ARGV[1] - 10)
if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[2]) then return 0 end
return redis.call('ZADD', KEYS[1], ARGV[1], ARGV[3])
"""


def _recipe(client: Any, keys: list[str], value: object, tags: list[str]) -> Any:
    """The pipeline that stores the keys, and adds them to their tags' sets."""
    pipeline = client.pipeline(transaction=False)
    for key in keys:
        pipeline.set(key, json.dumps(value), ex=TTL)
    for tag in tags:
        pipeline.sadd(f"tag:{tag}", *keys).expire(f"tag:{tag}", TTL)
    return pipeline


class TagThreads(Threads):
    def __init__(self, url: str, origin: Origin) -> None:
        super().__init__(url, origin)
        self.tagged = self.guard.cached("user:{user}", ttl=TTL, tags=TAGS)(origin.load)
        self.permitted = self.guard.cached("user:{user}", ttl=TTL, permits=("db", PERMITS))(origin.load)
        self.acquire = self.redis.register_script(ACQUIRE)

    def recipe(self, user: int) -> Any:
        if (cached := self.redis.get(key := f"user:{user}")) is not None:
            return json.loads(cached)
        _recipe(self.redis, [key], value := self.origin.load(), [t.format(user=user) for t in TAGS]).execute()
        return value

    def tag_all(self, user: int) -> None:
        self.guard.get_many(self.origin.keys(user), self.origin.load_many, ttl=TTL, tags=f"owner:{user}")

    def drop_tag(self, user: int) -> None:
        self.guard.invalidate_tags(f"owner:{user}")

    def recipe_tag_all(self, user: int) -> None:
        if not self.redis.exists(*(keys := self.origin.keys(user))):
            _recipe(self.redis, keys, self.origin.load(), [f"owner:{user}"]).execute()

    def recipe_drop_tag(self, user: int) -> None:
        self.redis.unlink(tag := f"tag:owner:{user}", *self.redis.smembers(tag))

    def sorted_set(self, user: int) -> Any:
        if (cached := self.redis.get(key := f"user:{user}")) is not None:
            return json.loads(cached)
        while not self.acquire(["semaphore"], [time.time(), PERMITS, token := uuid.uuid4().bytes]):
            time.sleep(SLOW_LOAD)
        data = json.dumps(value := self.origin.load())
        self.redis.pipeline(transaction=False).zrem("semaphore", token).set(key, data, ex=TTL).execute()
        return value


class TagTasks(Tasks):
    def __init__(self, url: str, origin: Origin) -> None:
        super().__init__(url, origin)
        load = origin.load_async
        self.tagged = self.guard.cached("user:{user}", ttl=TTL, tags=TAGS)(load)
        self.permitted = self.guard.cached("user:{user}", ttl=TTL, permits=("db", PERMITS))(load)
        # Apart, because a cache that knows these tags' templates would update them at each delete.
        self.tagging = cashews_cache(url)
        self.cashews_tagged = self.tagging(ttl=TTL, key="user:{user}", tags=TAGS, protected=False)(load)
        self.acquire = self.redis.register_script(ACQUIRE)
        self.semaphore = asyncio.Semaphore(PERMITS)

    async def recipe(self, user: int) -> Any:
        if (cached := await self.redis.get(key := f"user:{user}")) is not None:
            return json.loads(cached)
        value = await self.origin.load_async()
        await _recipe(self.redis, [key], value, [tag.format(user=user) for tag in TAGS]).execute()
        return value

    async def tag_all(self, user: int) -> None:
        await self.guard.get_many(
            self.origin.keys(user), self.origin.load_many, ttl=TTL, tags=f"owner:{user}"
        )

    async def drop_tag(self, user: int) -> None:
        await self.guard.invalidate_tags(f"owner:{user}")

    async def recipe_tag_all(self, user: int) -> None:
        if not await self.redis.exists(*(keys := self.origin.keys(user))):
            await _recipe(self.redis, keys, self.origin.load(), [f"owner:{user}"]).execute()

    async def recipe_drop_tag(self, user: int) -> None:
        await self.redis.unlink(tag := f"tag:owner:{user}", *await self.redis.smembers(tag))

    async def cashews_tag_all(self, user: int) -> None:
        if not await self.redis.exists(*(keys := self.origin.keys(user))):
            await self.cache.set_many(dict.fromkeys(keys, self.origin.load()), expire=TTL)
            await self.cache.set_add(f"_tag:owner:{user}", *keys, expire=TTL)

    async def cashews_drop_tag(self, user: int) -> None:
        await self.cache.delete_tags(f"owner:{user}")

    async def sorted_set(self, user: int) -> Any:
        if (cached := await self.redis.get(key := f"user:{user}")) is not None:
            return json.loads(cached)
        while not await self.acquire(["semaphore"], [time.time(), PERMITS, token := uuid.uuid4().bytes]):
            await asyncio.sleep(SLOW_LOAD)
        data = json.dumps(value := await self.origin.load_async())
        await self.redis.pipeline(transaction=False).zrem("semaphore", token).set(key, data, ex=TTL).execute()
        return value

    async def in_process(self, user: int) -> Any:
        if (cached := await self.redis.get(key := f"user:{user}")) is not None:
            return json.loads(cached)
        async with self.semaphore:
            value = await self.origin.load_async()
        await self.redis.set(key, json.dumps(value), ex=TTL)
        return value

    async def close(self) -> None:
        await self.tagging.close()
        await super().close()


CALLERS = (TagThreads, TagTasks)
FASTER = {WALL: at_least(), SERVER: at_least()}
SORTED_SET = Way("a sorted set in Lua", "sorted_set", targets=FASTER)

HIT = Calls(
    "client-tag-hit",
    "A hit on an entry with three tags",
    [Way("decorator", "tagged")],
    [
        Way("a set per tag", "recipe", targets={CLIENT: at_least()}),
        Way("cashews", "cashews_tagged", targets={CLIENT: at_least()}),
    ],
    callers=CALLERS,
)
DROP = Calls(
    "client-tag-drop",
    "Invalidating a tag of 10 entries",
    [Way("invalidate_tags", "drop_tag", before="tag_all")],
    [
        Way("a set per tag", "recipe_drop_tag", targets=FASTER, before="recipe_tag_all"),
        Way("cashews", "cashews_drop_tag", targets=FASTER, before="cashews_tag_all"),
    ],
    answer=lambda *_: None,
    batch=10,
    calls_per_turn=50,
    callers=CALLERS,
)
PERMIT = Calls(
    "client-permit",
    "A miss and its fill, under a permit that is free",
    [Way("decorator", "permitted")],
    [SORTED_SET, Way("no limit", "plain_fill", targets={WALL: at_most()})],
    calls_per_turn=200,
    misses=True,
    callers=CALLERS,
)

TAGS_AND_PERMITS = [
    HIT,
    replace(
        HIT,
        name="client-tag-fill",
        title="A miss, then a fill with three tags",
        baselines=[replace(way, targets=FASTER) for way in HIT.baselines],
        calls_per_turn=200,
        misses=True,
    ),
    DROP,
    replace(
        DROP,
        name="client-tag-drop-10k",
        title="Invalidating a tag of 10,000 entries",
        baselines=[replace(way, targets={WALL: at_least()}) for way in DROP.baselines],
        batch=10_000,
        calls_per_turn=1,
        most_rounds=5,
    ),
    PERMIT,
    replace(
        PERMIT,
        name="client-permit-queue",
        title=f"100 tasks with cold keys and 10 ms loads, {PERMITS} at a time",
        baselines=[SORTED_SET, Way("asyncio.Semaphore", "in_process", targets={WALL: at_most()})],
        tasks=100,
        most_rounds=7,
        load_seconds=SLOW_LOAD,
    ),
]
