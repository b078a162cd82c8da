"""Connects the cache's signal receivers, in management commands too."""

from django.apps import AppConfig


class Shop(AppConfig):
    name = "examples.django_shop"

    def ready(self) -> None:
        from . import cache  # noqa: F401
