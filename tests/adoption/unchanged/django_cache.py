"""Usage: python django_cache.py PORT get_then_set|get_or_set|cache_page|small_pool

The callers are threads that use Django's own Redis cache. test_unchanged_clients.py explains the dialogue.
"""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import redis
from django.conf import settings
from django.core.cache import cache
from django.http import HttpResponse
from django.test import RequestFactory
from django.views.decorators.cache import cache_page

TTL = 1000
port, style = sys.argv[1:]
finished = threading.Event()


class SmallPool(redis.BlockingConnectionPool):
    """Four connections for the whole process, where Django would make a pool for each thread."""

    @classmethod
    def from_url(cls, url, **options):
        return SMALL_POOL


SMALL_POOL = SmallPool(4, timeout=None, host="127.0.0.1", port=int(port))
settings.configure(
    ALLOWED_HOSTS=["*"],
    USE_I18N=False,
    CACHES={
        "default": {
            "BACKEND": "django.core.cache.backends.redis.RedisCache",
            "LOCATION": f"redis://127.0.0.1:{port}",
            "OPTIONS": {"pool_class": SmallPool} if style == "small_pool" else {"socket_timeout": 60},
        }
    },
)


def say(line):
    os.write(1, f"{line}\n".encode())


def load():
    say("loading")
    finished.wait()
    return "row"


def get_then_set():
    if (row := cache.get("hot")) is None:
        cache.set("hot", row := load(), TTL)
    return row


def view(request):
    return HttpResponse(load())


read = {
    "get_or_set": lambda: cache.get_or_set("hot", load, TTL),
    "cache_page": lambda: cache_page(TTL)(view)(RequestFactory().get("/hot")).content.decode(),
}.get(style, get_then_set)

with ThreadPoolExecutor(64) as callers:
    for line in sys.stdin:
        if line.strip() == "read":
            finished.clear()
            for _ in range(64):
                callers.submit(read).add_done_callback(lambda call: say(call.exception() or call.result()))
        else:
            finished.set()
