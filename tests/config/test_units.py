import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm.config import units
from swarm.config.units import parse_bandwidth_bps, parse_duration_us, parse_size_bytes


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (parse_duration_us, "20ms", 20_000),
        (parse_duration_us, " 2 s ", 2_000_000),
        (parse_duration_us, "0s", 0),
        (parse_duration_us, "1.001s", 1_001_000),
        (parse_duration_us, ".5 Minutes", 30_000_000),
        (parse_duration_us, "1e-3 s", 1000),
        (parse_duration_us, "5\N{MICRO SIGN}s", 5),
        (parse_duration_us, "1h", 3_600_000_000),
        (parse_duration_us, "1d", 86_400_000_000),
        (parse_size_bytes, "45MB", 45_000_000),
        (parse_size_bytes, "1.5 KiB", 1536),
        (parse_size_bytes, "2GiB", 2_147_483_648),
        (parse_size_bytes, "12 bytes", 12),
        (parse_bandwidth_bps, "100Mbit/s", 100_000_000),
        (parse_bandwidth_bps, "1 Gbps", 1_000_000_000),
        (parse_bandwidth_bps, "10 mbps", 10_000_000),
        (parse_bandwidth_bps, "10 Mb/s", 10_000_000),
        (parse_bandwidth_bps, "10 MB/s", 80_000_000),
        (parse_bandwidth_bps, "56 kb/s", 56_000),
        (parse_bandwidth_bps, "1 KiB/s", 8192),
        (parse_bandwidth_bps, "3 bytes/sec", 24),
    ],
)
def test_parse_valid_quantity_returns_exact_integer(parse, text, expected):
    assert parse(text) == expected


@given(st.integers(1, 10**8), st.integers(0, 9))
def test_format_then_parse_any_amount_round_trips(significand, exponent):
    amount = significand * 10**exponent
    assert parse_duration_us(units.format_duration(amount)) == amount
    assert parse_size_bytes(units.format_size(amount)) == amount
    assert parse_bandwidth_bps(units.format_bandwidth(amount)) == amount


def test_format_amount_uses_largest_unit_that_keeps_an_integer():
    assert [units.format_duration(us) for us in (0, 1500, 20_000, 10**9)] == ["0s", "1500us", "20ms", "1000s"]
    assert (units.format_size(45 * 10**6), units.format_bandwidth(10**9)) == ("45MB", "1Gbit/s")


@pytest.mark.parametrize(
    ("parse", "text", "reason"),
    [
        *[(parse_size_bytes, text, "ambiguous") for text in ("45Mb", "45kb", "1Gib", "8Mbit", "45M")],
        *[
            (parse_bandwidth_bps, text, "ambiguous")
            for text in ("10MBPS", "10MB/S", "10mb/s", "10Mbit", "10MB")
        ],
        *[
            (parse_duration_us, text, "its unit")
            for text in (20, 0.5, None, "20", "-1s", "1,5s", "ms", "nan s", "")
        ],
        *[(parse_duration_us, text, "unknown unit") for text in ("5m", "1h30min", "1e3")],
        (parse_duration_us, "0.4us", "round to zero"),
        (parse_duration_us, "1e99s", "too large"),
        (parse_size_bytes, "0MB", "more than zero"),
        (parse_bandwidth_bps, "0bit/s", "more than zero"),
    ],
)
def test_parse_invalid_or_ambiguous_quantity_is_rejected(parse, text, reason):
    with pytest.raises(ValueError, match=reason):
        parse(text)
