"""cguard.django in this process, against a real PostgreSQL. The models are those of the example."""

import contextlib
import dataclasses
import pickle
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import cguard
import cguard.django
import django.apps
import pytest
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, connection, connections, transaction
from django.db.models import F, Sum
from django.test import override_settings
from django.test.utils import CaptureQueriesContext
from django.utils.safestring import SafeString

from harness import wait_until
from harness.postgres import Postgres

POOL_SIZE = 2
PATIENT = cguard.Settings(timeout=30)


class Models(django.apps.AppConfig):
    """The example, without its cache."""

    name = "examples.django_shop"


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with Postgres() as postgres:
        given = postgres.environment
        base = {"ENGINE": "django.db.backends.postgresql", "NAME": given["PGDATABASE"]}
        base |= {"HOST": given["PGHOST"], "PORT": given["PGPORT"], "USER": given["PGUSER"]}
        options = {
            "default": {},
            "pooled": {"pool": {"min_size": 1, "max_size": POOL_SIZE, "timeout": 20}},
            "repeatable": {"isolation_level": 3},
            "by_server": {"options": "-c default_transaction_isolation=serializable"},
        }
        databases = {alias: base | {"OPTIONS": each} for alias, each in options.items()}
        databases["wal"] = {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": tmp_path_factory.mktemp("django") / "wal.db",
            "OPTIONS": {"init_command": "PRAGMA journal_mode=WAL"},
        }
        settings.configure(
            DATABASES=databases,
            INSTALLED_APPS=[f"{__name__}.Models"],
            SECRET_KEY="for tests",
            DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
            LOGGING_CONFIG=None,
        )
        django.setup()
        global Category, Product
        from examples.django_shop.models import Category, Product

        for alias in ("default", "wal"):
            with connections[alias].schema_editor() as editor:
                editor.create_model(Category)
                editor.create_model(Product)
        yield postgres
        connections["pooled"].close_pool()


@pytest.fixture(autouse=True)
def kitchen(site):
    for alias in ("default", "wal"):
        Category.objects.using(alias).all().delete()
        Category.objects.using(alias).create(pk=1, name="old")
    yield
    connections.close_all()


@pytest.fixture
def guard(r):
    with cguard.django.Guard.from_url(r.server.url, PATIENT, ttl=600) as guard:
        yield guard


@pytest.fixture
def name_of(guard):
    @guard.cached("name:{pk}", ignore=["using"])
    def name_of(pk, using="default"):
        return Category.objects.using(using).filter(pk=pk).values_list("name", flat=True).first()

    return name_of


def rename(name, using="default"):
    Category.objects.using(using).update(name=name)


def as_a_request(function, *args):
    try:
        return function(*args)
    finally:
        connections.close_all()


def elsewhere(function, *args):
    """In another thread, and so on other connections."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(as_a_request, function, *args).result()


def pool_is_idle():
    """A connection that the pool is still opening counts in its size, so this may take a moment."""
    counts = connections["pooled"].pool.get_stats()
    return counts["pool_available"] == counts["pool_size"]


def sql(statement, using="default"):
    with connections[using].cursor() as cursor:
        cursor.execute(statement)


@contextlib.contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


WRITES = {
    "orm": lambda: rename("new"),
    "commented": lambda: sql("/* SELECT */ -- SELECT\n update django_shop_category SET name = 'new'"),
    "cte": lambda: sql(
        "WITH x AS (UPDATE django_shop_category SET name = 'new' RETURNING 1) SELECT * FROM x"
    ),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_transaction_that_has_written_neither_reads_nor_fills(name_of, write, is_cached):
    if is_cached:
        name_of(1)
    with rolled_back():
        WRITES[write]()
        assert name_of(1) == "new"
        assert elsewhere(name_of, 1) == "old"
    with CaptureQueriesContext(connection) as queries:
        assert name_of(1) == "old"
    assert len(queries) == 0


def test_every_kind_of_read_keeps_out_of_the_cache(r, guard):
    with rolled_back():
        rename("new")
        assert guard.get("a", lambda: 1, local=60) == 1
        assert guard.get_many(["b"], lambda keys: {"b": 2}) == {"b": 2}
    assert r("KEYS *") == []
    assert guard.get("a", lambda: 3, local=60) == 3


def test_a_write_by_a_function_that_a_query_calls_is_not_cached(name_of):
    body = "UPDATE django_shop_category SET name = ''new''"
    sql(f"CREATE OR REPLACE FUNCTION touch() RETURNS void LANGUAGE sql AS '{body}'")
    with rolled_back():
        sql("SELECT touch()")
        assert name_of(1) == "new"
    assert name_of(1) == "old"


@pytest.mark.parametrize("using", ["default", "wal"])
def test_what_a_loader_writes_is_not_cached_before_the_commit(guard, using):
    rows = Category.objects.using(using)
    with transaction.atomic(using):
        assert guard.get("k", lambda: rows.get_or_create(pk=2, name="draft")[0].name) == "draft"
        transaction.set_rollback(True, using)
    assert guard.get("k", lambda: rows.filter(pk=2).first()) is None


def test_a_transaction_that_only_reads_uses_the_cache(name_of):
    for expected in (2, 1):
        with transaction.atomic(), transaction.atomic(), CaptureQueriesContext(connection) as queries:
            Category.objects.count()
            assert name_of(1) == "old"
        assert len(queries) == expected


def test_an_invalidation_waits_for_the_commit(name_of):
    with transaction.atomic():
        name_of.invalidate(1)
        rename("new")
        assert elsewhere(name_of, 1) == "old"
    assert name_of(1) == "new"


def test_an_invalidation_comes_before_other_hooks_and_survives_them(name_of):
    seen = []
    name_of(1)
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: seen.append(name_of(1)))
        transaction.on_commit(lambda: 1 / 0)
        rename("new")
        with rolled_back():
            name_of.invalidate(1)
    assert seen == ["new"]


def test_an_invalidation_follows_the_database_that_commits_last(name_of):
    with transaction.atomic():
        rename("new")
        with transaction.atomic("wal"):
            name_of.invalidate(1)
        assert elsewhere(name_of, 1) == "old"
    assert name_of(1) == "new"


def test_a_second_connection_of_an_alias_does_not_hide_the_first(name_of):
    connection.ensure_connection()
    with contextlib.closing(connections.create_connection("default")) as second, rolled_back():
        second.ensure_connection()
        rename("new")
        assert name_of(1) == "new"
    assert name_of(1) == "old"


def test_transactions_without_atomic(name_of):
    transaction.set_autocommit(False)
    rename("new")
    name_of.invalidate(1)
    assert (name_of(1), elsewhere(name_of, 1)) == ("new", "old")
    transaction.commit()
    assert elsewhere(name_of, 1) == "new"


def test_a_deleted_instance_is_invalidated_by_the_key_that_it_had(guard):
    exists = guard.cached("exists:{row.pk}")(lambda row: Category.objects.filter(pk=1).exists())
    assert exists(Category(pk=1))
    with transaction.atomic():
        exists.invalidate(row := Category.objects.get())
        row.delete()
    assert not exists(Category(pk=1))


def test_tags_and_new_ids_wait_for_the_commit(guard):
    @guard.cached("row:{pk}", filter="ids", tags=["all"])
    def row(pk):
        return Category.objects.filter(pk=pk).values_list("name", flat=True).first()

    guard.filter("ids").rebuild([1])
    with transaction.atomic():
        Category.objects.create(pk=2, name="second")
        row.created(2)
        rename("new")
        guard.invalidate_tags("all")
        assert (row(2), elsewhere(row, 1), elsewhere(row, 2)) == ("new", "old", None)
    assert (row(1), row(2)) == ("new", "new")


def test_hooks_run_while_redis_is_down(start, caplog):
    server, ran = start().server, []
    with cguard.django.Guard.from_url(server.url, ttl=600) as guard:
        guard.get("a", lambda: "old")
        server.client().save()
        server.kill()
        with transaction.atomic():
            guard.invalidate("a")
            transaction.on_commit(lambda: guard.invalidate("b"))
            transaction.on_commit(lambda: ran.append(True))
        assert ran and "did not reach Redis" in caplog.text
        server.restart()
        wait_until(lambda: not server.client().exists("a"), what="the replay")


@pytest.mark.parametrize(
    ("using", "first"),
    [
        ("repeatable", None),
        ("by_server", None),
        ("wal", None),
        ("default", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"),
    ],
)
def test_an_old_snapshot_takes_hits_and_stores_nothing(guard, name_of, using, first):
    def change():
        rename("new", using)
        name_of.invalidate(1)

    guard.get("other", lambda: "cached")
    with transaction.atomic(using):
        if first:
            sql(first)
        Category.objects.using(using).count()
        elsewhere(change)
        assert name_of(1, using) == "old"
        assert guard.get("other", lambda: "loaded") == "cached"
    assert name_of(1, using) == "new"


def test_a_session_that_changes_its_level_is_noticed(r, name_of):
    with transaction.atomic():
        Category.objects.count()
        name_of(2)
    sql("SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    with transaction.atomic():
        Category.objects.count()
        name_of(1)
    assert r("KEYS *") == ["name:2"]


def test_a_load_that_begins_the_snapshot_is_stored(r, name_of):
    with transaction.atomic("repeatable"):
        assert name_of(1, "repeatable") == "old"
    assert r.peek("name:1").verdict == "hit"


def test_a_failed_transaction_gets_the_databases_own_error(name_of):
    with transaction.atomic():
        with contextlib.suppress(DatabaseError):
            sql("SELECT 1 / 0")
        with pytest.raises(DatabaseError, match="transaction is aborted"):
            name_of(1)
    assert name_of(1) == "old"


def test_background_refreshes_return_their_connections(guard):
    counts = []

    def count():
        counts.append(Category.objects.using("pooled").count())
        return len(counts)

    for round_ in range(1, 4 * POOL_SIZE):
        wait_until(
            lambda n=round_: as_a_request(lambda: guard.get("k", count, stale=600, background=True)) >= n
        )
        guard.invalidate("k", soft=True)
    assert guard.warm([f"k{n}" for n in range(4 * POOL_SIZE)], lambda _: count()).failed == {}
    guard.close()
    assert wait_until(pool_is_idle)


def test_a_keeper_outlives_its_database_connection(r, guard):
    def is_gating():
        return (info := guard.filter("ids").info()) and info.gating

    guard.filter("ids").keep(lambda: Category.objects.values_list("pk", flat=True).iterator(), check=0.02)
    wait_until(is_gating)
    others = "pid <> pg_backend_pid() AND backend_type = 'client backend' AND query LIKE '%_django_curs_%'"
    sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
    r("DEL ids")
    wait_until(is_gating)


def test_waiters_do_not_keep_the_pool_from_the_loader(guard):
    has_lease, pool_is_dry = threading.Event(), threading.Barrier(POOL_SIZE + 1)

    def load():
        return Category.objects.using("pooled").get().name

    def lead():
        has_lease.set()
        pool_is_dry.wait(60)
        return load()

    def hold_and_read():
        has_lease.wait(60)
        load()
        pool_is_dry.wait(60)
        return guard.get("k", load)

    with ThreadPoolExecutor(POOL_SIZE + 1) as pool:
        requests = [pool.submit(as_a_request, guard.get, "k", lead)]
        requests += [pool.submit(as_a_request, hold_and_read) for _ in range(POOL_SIZE)]
    assert [request.result() for request in requests] == ["old"] * len(requests)


def test_model_instances_come_back_whole(guard):
    Product.objects.create(category_id=1, name="Kettle", price=Decimal("29.00"))

    def load():
        categories = Category.objects.annotate(total=Sum("product__price")).prefetch_related("product_set")
        return categories, Product.objects.select_related("category").get(), SafeString("<b>")

    guard.get("k", load)
    with CaptureQueriesContext(connection) as queries:
        (category,), product, html = guard.get("k", pytest.fail)
        assert category.total == category.product_set.all()[0].price == Decimal("29.00")
        assert (product.category.name, type(html)) == ("old", SafeString)
    assert len(queries) == 0
    product.save()
    assert Product.objects.count() == 1


def test_rows_of_a_class_that_has_no_name_can_be_cached(guard):
    guard.get("k", lambda: Category.objects.values_list("name", named=True))
    assert guard.get("k", pytest.fail)[0].name == "old"


def test_a_lazy_queryset_runs_as_part_of_its_load(r, guard):
    permits = []

    def note(execute, *query):
        permits.append(r("EXISTS db"))
        return execute(*query)

    with connection.execute_wrapper(note):
        guard.get("a", lambda: {"rows": Category.objects.all()}, permits=("db", 1))
        guard.get_many(["b"], lambda _: {"b": Category.objects.all()}, permits=("db", 1))
    assert permits == [1, 1]
    with pytest.raises(DatabaseError, match="division by zero"):
        guard.get("c", lambda: Category.objects.annotate(ratio=F("pk") / 0))

    assert guard.warm(["d", "e", "f"], lambda _: Category.objects.using("pooled")).failed == {}
    assert wait_until(pool_is_idle)


def test_an_async_function_is_refused_with_the_remedy_for_django(guard):
    async def view(): ...

    with pytest.raises(TypeError, match="sync_to_async"):
        guard.cached("k")(view)


@dataclasses.dataclass
class Before:
    name: str


@dataclasses.dataclass
class After:
    name: str
    size: int


def test_an_instance_from_before_a_deploy_is_a_miss(guard, monkeypatch):
    old = Before
    guard.get("k", lambda: [old("a")])
    monkeypatch.setitem(globals(), "Before", After)
    assert guard.get("k", lambda: [After("a", 1)]) == [After("a", 1)]
    monkeypatch.setitem(globals(), "After", old)
    assert guard.get("k", pytest.fail) == [old("a")]  # Old code can read it, so the two do not take turns.


def test_a_model_that_has_gained_a_field_is_a_miss(guard, monkeypatch):
    fields_of = cguard.django._pickles._fields
    with monkeypatch.context() as before:
        before.setattr(Category._meta, "concrete_fields", Category._meta.concrete_fields[:1])
        fields_of.cache_clear()
        guard.get("k", Category.objects.only("pk").get)
    fields_of.cache_clear()
    assert vars(guard.get("k", Category.objects.get))["name"] == "old"


def test_only_what_this_site_signed_is_unpickled(r, guard):
    with override_settings(SECRET_KEY="another site's"), cguard.django.Guard.from_url(r.server.url) as other:
        other.get("signed", lambda: "theirs", ttl=600)
    r("CGUARD.SET unsigned", pickle.dumps(({}, pickle.dumps("theirs"))), "EX", 600)
    assert [guard.get(key, lambda: "ours") for key in ("signed", "unsigned")] == ["ours", "ours"]


def test_a_value_that_cannot_be_pickled_names_the_remedy(guard):
    with pytest.raises(cguard.SerializationError, match="serializer="):
        guard.get("k", lambda: types.SimpleNamespace(lock=threading.Lock()))


@contextlib.contextmanager
def configured(value):
    with override_settings(CGUARD=value):
        try:
            from cguard.django import guard

            with guard:
                yield guard
        finally:
            vars(cguard.django).pop("guard", None)


def test_the_guard_comes_from_settings(r):
    for server in ({"URL": r.server.url}, {"client": r.server.client()}):
        with configured(server | {"prefix": "shop:", "TTL": 60, "settings": PATIENT}) as guard:
            assert guard is cguard.django.guard
            assert guard.get("k", lambda: 1) == 1
            assert r("DEL shop:k") == 1


def test_passthrough_needs_no_server(r):
    with configured({"url": r.server.url, "passthrough": True, "ttl": 60, "prefix": "shop:"}) as guard:
        with transaction.atomic():
            guard.invalidate("k")
        assert guard.get("k", Category.objects.get).name == "old"
    assert r("KEYS *") == []


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "needs a url"),
        ("redis://", "needs a url"),
        ({"url": None}, "needs a url"),
        ({"url": "redis://", "tll": 1}, "tll"),
    ],
)
def test_bad_settings_are_named(value, cause):
    with pytest.raises(ImproperlyConfigured, match=cause), configured(value):
        pass
