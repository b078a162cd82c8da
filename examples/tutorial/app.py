"""One slow query, behind plain cache-aside and behind a guard."""

import os
import time
from typing import cast

import redis
from cguard import Guard
from fastapi import FastAPI

URL = os.environ.get("REDIS_URL", "redis://127.0.0.1:6380")
app, cache, guard = FastAPI(), redis.Redis.from_url(URL, decode_responses=True), Guard.from_url(URL)
queries: list[float] = []


def slow_query() -> str:
    queries.append(time.time())
    time.sleep(0.2)
    return "today's news"


@app.get("/plain")
def plain() -> str:
    news = cast("str | None", cache.get("page:news"))
    if news is None:
        news = slow_query()
        cache.set("page:news", news, ex=2)
    return news


@guard.cached("news", ttl=2, stale=600)
def guarded_news() -> str:
    return slow_query()


@app.get("/guarded")
def guarded() -> str:
    return guarded_news()


@app.get("/queries")
def count_queries() -> int:
    return len(queries)
