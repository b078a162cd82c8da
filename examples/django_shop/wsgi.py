"""What gunicorn imports, once in each worker."""

import os

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "examples.django_shop.settings")
application = get_wsgi_application()


def keep_the_filter() -> None:
    """Every worker runs a keeper, and one at a time rebuilds. Until then the filter lets all ids through."""
    from cguard.django import guard

    from .cache import FILTER, product_ids

    guard.filter(FILTER).keep(product_ids, every=3600)


keep_the_filter()
