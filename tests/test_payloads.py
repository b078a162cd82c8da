"""RESTORE of damaged payloads whose outer checksum is right, so that they reach the module."""

import pytest
import redis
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
    """The payload's body and RDB version."""
    r("CONFIG SET rdbcompression no")
    build(r, sample)
    payload = r("DUMP", sample).encode("latin-1")
    body, rdb_version = payload[:-FOOTER], payload[-FOOTER:-8]
    assert sealed(body, rdb_version) == payload
    return body, rdb_version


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
    body, rdb_version = dump(r, sample)
    r("SET k untouched")
    payloads = [sealed(body[:at], rdb_version) for at in positions(body)]
    # The server reads on into the footer, which now and then begins with the very bytes that were cut.
    damaged = [payload for payload in payloads if not payload.startswith(body)]
    assert [len(payload) for payload in damaged if restores(r, payload)] == []
    assert r("GET k") == "untouched"


@pytest.mark.parametrize(
    "sample", ["refreshing", "absence", "held-value", "filter-grown", "filter-rebuilding", "limiter"]
)
def test_altered_payload_is_refused(r, sample):
    body, rdb_version = dump(r, sample)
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
    body, rdb_version = dump(r, sample)
    newer = body[: HEADER - 1] + bytes([body[HEADER - 1] + 1]) + body[HEADER:]
    assert not restores(r, sealed(newer, rdb_version))
    assert r("EXISTS k") == 0
