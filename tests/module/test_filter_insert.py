"""BF.INSERT, as RedisBloom has it."""

import pytest
from support.client import both_protocols, error_text
from support.topology import catch_up, follow


def plan(r):
    error_rate, *rest = (r.filter_info("f", field) for field in ("ERROR", "CAPACITY", "EXPANSION"))
    return [float(error_rate), *rest]


@both_protocols
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", [0.01, 100, 2]),
        ("CAPACITY 500 ERROR 0.0001 EXPANSION 4", [0.0001, 500, 4]),
        ("nonscaling error 0.001", [0.001, 100, None]),
        ("EXPANSION 0", [0.01, 100, None]),
        ("EXPANSION 4 NONSCALING", [0.01, 100, None]),
    ],
)
def test_missing_filter_is_created_as_asked_and_does_not_gate(r, options, expected):
    assert r(f"CGUARD.BF.INSERT f {options} ITEMS a b a") == [1, 1, 0]
    assert [plan(r), r.filter_info("f", "STATE")] == [expected, "partial"]


def test_options_are_ignored_once_the_filter_exists(r):
    r.store_filter("f", "a", options="0.000001 1000")
    assert r("CGUARD.BF.INSERT f CAPACITY 5 ERROR 0.5 NOCREATE NONSCALING ITEMS a b") == [0, 1]
    assert [plan(r), r("CGUARD.BF.CHECK f b c")] == [[1e-6, 1000, 2], [1, 0]]


def test_every_word_after_items_is_an_item(r):
    assert r("CGUARD.BF.INSERT f items ITEMS NOCREATE CAPACITY") == [1, 1, 1]


@both_protocols
def test_full_filter_ends_the_reply_with_an_error(r):
    *added, refusal = r("CGUARD.BF.INSERT f CAPACITY 2 ERROR 0.000000001 NONSCALING ITEMS a b c d")
    assert added == [1, 1]
    assert error_text(refusal).startswith("ERR non scaling filter is full")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("NOCREATE ITEMS a", "ERR not found"),
        ("CAPACITY 5", "ITEMS"),
        ("NOCREATE ITEMS", "ITEMS"),
        ("a b", "unknown option"),
        ("CAPACITY 0 ITEMS a", "CAPACITY"),
        ("CAPACITY ITEMS a", "CAPACITY"),
        ("ERROR 1 ITEMS a", "ERROR"),
        ("EXPANSION 32769 ITEMS a", "EXPANSION"),
        ("CAPACITY 1000000000000 ITEMS a", "filter-max-bytes"),
    ],
)
def test_bad_call_names_its_cause_and_creates_nothing(r, arguments, cause):
    with r.changing_nothing():
        assert cause in r.error(f"CGUARD.BF.INSERT f {arguments}")


def test_replica_gets_the_same_filter(start):
    primary, replica = start(), start()
    follow(replica, primary)
    primary.pipeline([f"CGUARD.BF.INSERT f CAPACITY 3 ITEMS {items}" for items in ("a", "b", "c d e", "f")])
    catch_up(replica, primary)
    assert replica("DEBUG DIGEST") == primary("DEBUG DIGEST")
    assert replica("CGUARD.BF.MEXISTS f a b c d e f") == [1] * 6
