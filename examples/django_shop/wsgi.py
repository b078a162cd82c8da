"""What gunicorn imports: in each worker, or with --preload once, before it forks them."""

import functools
import os

from django.core.signals import request_started
from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "examples.django_shop.settings")
application = get_wsgi_application()


@functools.cache
def keep_the_filter() -> None:
    """Every worker runs a keeper, and one at a time rebuilds. Until then the filter lets all ids through."""
    from cguard.django import guard

    from .cache import FILTER, product_ids

    guard.filter(FILTER).keep(product_ids, every=3600)


# At a worker's first request. Before a fork, it would open a database pool that all workers then share.
request_started.connect(lambda **_: keep_the_filter(), weak=False)
