"""RESTORE of damaged payloads whose outer checksum is right, so that they reach the module."""

import pytest
import redis
import xxhash
from support.samples import MODULE_TYPED, build

HEADER = 10  # The value's type, then a 64-bit module type id that ends in the format version.
FOOTER = 10  # The RDB version, then the checksum.


def crc64_of_byte(crc):
    for _ in range(8):
        crc = (crc >> 1) ^ (0x95AC9329AC4BC9B5 if crc & 1 else 0)
    return crc


CRC_TABLE = [crc64_of_byte(byte) for byte in range(256)]


def sealed(body, rdb_version):
    crc = 0
    for byte in body + rdb_version:
        crc = CRC_TABLE[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return body + rdb_version + crc.to_bytes(8, "little")


def dump(r, sample):
    """The payload's body and RDB version, and the sample's last token."""
    r("CONFIG SET rdbcompression no")
    token = build(r, sample)
    payload = r("DUMP", sample).encode("latin-1")
    body, rdb_version = payload[:-FOOTER], payload[-FOOTER:-8]
    assert sealed(body, rdb_version) == payload
    return body, rdb_version, token


def strings_of(body):
    """The module's strings: each is the opcode 5, a length of 6, 14 or 32 bits, and its bytes."""
    at, strings = HEADER, []
    while body[at] == 5:
        size, mask = {0: (1, 0x3F), 1: (2, 0x3FFF), 2: (5, 0xFFFFFFFF)}[body[at + 1] >> 6]
        start = at + 1 + size
        at = start + (int.from_bytes(body[at + 1 : start], "big") & mask)
        strings.append(body[start:at])
    return strings


def with_state(body, state):
    """The body with another first string, and the module's own checksum to match."""
    strings, checksum = [state, *strings_of(body)[1:-1]], 0
    for string in strings:
        checksum = xxhash.xxh3_64_intdigest(string, seed=checksum)
    strings.append(checksum.to_bytes(8, "little"))
    return body[:HEADER] + b"".join(b"\5\x80" + len(s).to_bytes(4, "big") + s for s in strings) + b"\0"


def altered_states(state):
    """At each offset: single bytes, and the edges of the ranges that the fields may take."""
    edges = [0, 1, 2**48, 500 * 2**50, 2**50, 2**53 - 1, 2**63 - 1, 2**64 - 1]
    for at in range(len(state)):
        patches = [bytes([byte]) for byte in (0, 0xFF, state[at] ^ 1, state[at] ^ 2)]
        for patch in patches + [edge.to_bytes(8, "little") for edge in edges]:
            yield (state[:at] + patch + state[at + len(patch) :])[: len(state)]
        yield state[:at]
    yield state + b"\0"


def positions(body):
    """The fields at either end in full, and a sample of the bulk between them."""
    return [at for at in range(HEADER, len(body)) if at < 150 or at > len(body) - 30 or at % 13 == 0]


def restores(r, payload):
    try:
        return r("RESTORE k 0", payload, "REPLACE") == "OK"
    except redis.ResponseError as error:
        assert "Bad data format" in str(error)
        return False


@pytest.mark.parametrize("sample", MODULE_TYPED)
def test_truncated_payload_is_refused(r, sample):
    body, rdb_version, _ = dump(r, sample)
    r("SET k untouched")
    payloads = [sealed(body[:at], rdb_version) for at in positions(body)]
    # The server reads on into the footer, which now and then begins with the very bytes that were cut.
    damaged = [payload for payload in payloads if not payload.startswith(body)]
    assert [len(payload) for payload in damaged if restores(r, payload)] == []
    assert r("GET k") == "untouched"


@pytest.mark.parametrize(
    "sample",
    [
        "refreshing",
        "absence",
        "held-value",
        "filter-grown",
        "filter-rebuilding",
        "limiter",
        "tagged",
        "tag-soft",
        "permits",
    ],
)
def test_altered_payload_is_refused(r, sample):
    body, rdb_version, _ = dump(r, sample)
    r("SET k untouched")
    loaded = [
        (at, byte)
        for at in positions(body)
        for byte in {0, 0xFF, body[at] ^ 1} - {body[at]}
        if restores(r, sealed(body[:at] + bytes([byte]) + body[at + 1 :], rdb_version))
    ]
    assert loaded == []
    assert r("GET k") == "untouched"


@pytest.mark.parametrize("sample", ["value", "filter-gating", "limiter"])
def test_newer_format_is_refused(r, sample):
    body, rdb_version, _ = dump(r, sample)
    newer = body[: HEADER - 1] + bytes([body[HEADER - 1] + 1]) + body[HEADER:]
    assert not restores(r, sealed(newer, rdb_version))
    assert r("EXISTS k") == 0


USES = {
    "cguard-en": [
        "CGUARD.GET_RO k",
        "CGUARD.GET k NOSTALE AHEAD",
        "CGUARD.GET k STALEONERROR",
        "CGUARD.EXTEND k {token}",
        "CGUARD.FAIL k {token}",
        "COPY k filled REPLACE",
        "CGUARD.SET filled v EX 60 STALE FOREVER TOKEN {token}",
        "CGUARD.INVALIDATE k SOFT HOLD 60",
    ],
    "cguard-bf": [
        "CGUARD.BF.INFO k",
        "CGUARD.BF.CHECK k a z",
        "CGUARD.BF.MADD k " + " ".join(f"new{n}" for n in range(30)),
        "CGUARD.BF.INFO k",
        "CGUARD.UNLOCK k {token}",
    ],
    "cguard-pm": ["CGUARD.ACQUIRE k 10", "CGUARD.EXTEND k {token}", "CGUARD.UNLOCK k {token}"],
    "cguard-rl": ["CGUARD.RATELIMIT k 10 3600", "CGUARD.RATELIMIT k 4294967295 0.001 COST 4294967295"],
}


@pytest.mark.parametrize(
    "sample",
    [
        "refreshing",
        "stale-failed",
        "held-value",
        "filter-grown",
        "filter-rebuilding",
        "limiter",
        "tagged",
        "tag-soft",
        "permits",
    ],
)
def test_altered_fields_under_a_right_checksum_are_refused_or_work(r, sample):
    r("CONFIG SET cguard.filter-max-bytes 100kb")
    body, rdb_version, token = dump(r, sample)
    state = strings_of(body)[0]
    assert restores(r, sealed(with_state(body, state), rdb_version))
    # COPY and MEMORY USAGE run the type's callbacks, and a filter's copy is validated anew.
    uses = [use.format(token=token or 1) for use in USES[r("TYPE k")]]
    uses += ["CGUARD.INSPECT k", "MEMORY USAGE k", "DEBUG DIGEST-VALUE k", "COPY k twin REPLACE"]
    outcomes = set()
    with r.counting() as moved:
        for altered in sorted(set(altered_states(state)) - {state}):
            loaded = restores(r, sealed(with_state(body, altered), rdb_version))
            outcomes.add(loaded)
            if loaded:
                assert len(altered) == len(state)
                *_, saved = r.pipeline([*uses, "DUMP k"])
                assert saved is None or restores(r, saved), "what was made of it cannot be loaded again"
    assert outcomes == {True, False}
    assert "panics" not in moved
