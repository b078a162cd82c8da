"""PostgreSQL is found through its usual variables: PGHOST, PGPORT, PGUSER, PGPASSWORD and PGDATABASE."""

import os

POOL_SIZE = 4

CGUARD = {
    "url": os.environ.get("REDIS_URL", "redis://127.0.0.1:6380"),
    "prefix": "shop:",
    "ttl": 300,
    # Loads over all workers. Even if one worker gets them all, its pool has a connection for each.
    "permits": ("database", POOL_SIZE),
}

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": os.environ.get("PGDATABASE", "shop"),
        "OPTIONS": {"pool": {"min_size": 1, "max_size": POOL_SIZE}},
    }
}

SECRET_KEY = os.environ["SECRET_KEY"]
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
INSTALLED_APPS = ["examples.django_shop"]
MIDDLEWARE = ["django.middleware.csrf.CsrfViewMiddleware"]
ROOT_URLCONF = "examples.django_shop.views"
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"]},
}
