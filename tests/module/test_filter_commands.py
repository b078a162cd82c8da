"""The filter commands that mirror RedisBloom's, and growth."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.client import BINARY, Between, as_dict, both_protocols, error_text

FIELDS = {
    "CAPACITY": "Capacity",
    "SIZE": "Size",
    "FILTERS": "Number of filters",
    "ITEMS": "Number of items inserted",
    "EXPANSION": "Expansion rate",
    "GATING": "Gating",
    "STATE": "State",
    "FILL": "Fill",
    "ERROR": "Error rate",
    "ESTIMATE": "Estimated error rate",
    "REBUILD": "Rebuild",
    "REBUILDITEMS": "Rebuild items",
}


@both_protocols
def test_adds_and_lookups_reply_with_integers(r):
    assert r("CGUARD.BF.RESERVE f 0.000001 1000") == "OK"
    replies = [
        r("CGUARD.BF.ADD f a"),
        r("CGUARD.BF.ADD f a"),
        *r("CGUARD.BF.MADD f a b b"),
        r("CGUARD.BF.EXISTS f b"),
        r("CGUARD.BF.EXISTS f c"),
        *r("CGUARD.BF.MEXISTS f a c"),
        r("CGUARD.BF.CARD f"),
    ]
    assert replies == [1, 0, 0, 1, 0, 1, 0, 1, 0, 2]
    assert {type(reply) for reply in replies} == {int}
    assert [r("TYPE f"), r("PTTL f")] == ["cguard-bf", -1]


@both_protocols
def test_keys_and_items_are_any_bytes(r):
    key = BINARY[2]
    r.store_filter(key, *BINARY)
    assert r("CGUARD.BF.CHECK", key, *BINARY, "\0\0") == [1, 1, 1, 1, 0]
    assert [r.get(item, "FILTER", key, item).verdict for item in ("", "\0\0")] == ["miss", "filtered"]


@both_protocols
def test_missing_filter_is_empty(r):
    with r.changing_nothing():
        assert [r("CGUARD.BF.EXISTS f a"), r("CGUARD.BF.MEXISTS f a b"), r("CGUARD.BF.CARD f")] == [
            0,
            [0, 0],
            0,
        ]
        assert r.error("CGUARD.BF.INFO f").startswith("ERR not found")
        assert r.error("CGUARD.BF.COMMIT f").startswith("ERR")


def test_reserve_does_not_replace_a_filter(r):
    r.store_filter("f", "a")
    with r.changing_nothing():
        assert r.error("CGUARD.BF.RESERVE f 0.01 100").startswith("ERR item exists")


@both_protocols
def test_info_has_redisblooms_fields_and_then_its_own(r):
    r.store_filter("f", *range(250), options="0.000000001 1000 EXPANSION 4")
    reply = r("CGUARD.BF.INFO f")
    assert isinstance(reply, dict if r.protocol == 3 else list)
    info = as_dict(reply)
    assert list(info) == list(FIELDS.values())
    assert {name: r.filter_info("f", field.lower()) for field, name in FIELDS.items()} == info

    assert 0 < float(info.pop("Estimated error rate")) < float(info.pop("Error rate")) == 1e-9
    assert float(info.pop("Fill")) == 0.25
    assert list(info.values()) == [1000, Between(5000, 10000), 1, 250, 4, 1, "gating", "none", 0]


@pytest.mark.parametrize(("expansion", "layers", "capacity"), [(1, 10, 1000), (2, 4, 1500), (4, 3, 2100)])
def test_full_filter_grows_and_keeps_gating(r, expansion, layers, capacity):
    r.store_filter("f", options=f"0.000001 100 EXPANSION {expansion}")
    r("CGUARD.BF.MADD f", *range(950))
    assert [r.filter_info("f", field) for field in ("FILTERS", "CAPACITY", "GATING")] == [layers, capacity, 1]
    assert r("CGUARD.BF.CHECK f", *range(950)) == [1] * 950
    assert r("CGUARD.BF.MADD f", *range(950)) == [0] * 950


@both_protocols
@pytest.mark.parametrize("option", ["NONSCALING", "EXPANSION 0"])
def test_nonscaling_filter_takes_its_capacity_and_no_more(r, option):
    r(f"CGUARD.BF.RESERVE f 0.000000001 3 {option}")
    *added, refusal = r("CGUARD.BF.MADD f a b c d e")
    assert added == [1, 1, 1]
    assert error_text(refusal).startswith("ERR non scaling filter is full")
    assert r.error("CGUARD.BF.ADD f d").startswith("ERR non scaling filter is full")
    assert [r("CGUARD.BF.ADD f a"), r("CGUARD.BF.CARD f"), r.filter_info("f", "EXPANSION")] == [0, 3, None]


def test_adds_and_growth_keep_the_ttl(r):
    r("CGUARD.BF.RESERVE f 0.01 10")
    r("EXPIRE f 600")
    expiry = r("PEXPIRETIME f")
    r("CGUARD.BF.MADD f", *range(100))
    r("CGUARD.BF.COMMIT f", r("CGUARD.BF.REBUILD f"))
    assert r("PEXPIRETIME f") == expiry


@given(
    error_rate=st.sampled_from([0.999, 0.5, 0.01, 1e-6, 1e-15]),
    capacity=st.integers(1, 200),
    expansion=st.integers(1, 5),
    batches=st.lists(st.lists(st.binary(max_size=40), min_size=1, max_size=60), min_size=1, max_size=5),
)
def test_no_added_item_is_ever_ruled_out(r, error_rate, capacity, expansion, batches):
    r("DEL f")
    r.store_filter("f", options=f"{error_rate} {capacity} EXPANSION {expansion}")
    added, new = [], 0
    for batch in batches:
        new += sum(r("CGUARD.BF.MADD f", *batch))
        added += batch
        assert r("CGUARD.BF.CHECK f", *added) == r("CGUARD.BF.MEXISTS f", *added) == [1] * len(added)
    assert [r("CGUARD.BF.CARD f"), r.filter_info("f", "GATING")] == [new, 1]
