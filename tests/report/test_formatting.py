import pytest

from swarm.experiments.report.formatting import (
    abbreviate_labels,
    format_metric,
    format_percent,
    format_round_ranges,
)


def test_format_percent_near_limits_never_rounds_to_0_or_100():
    assert list(map(format_percent, [0, 0.0001, 0.9999, 1])) == ["0.0%", "under 0.1%", "over 99.9%", "100.0%"]


@pytest.mark.parametrize(
    ("metric", "value", "expected"),
    [
        ("accuracy", 0.25, "25.0%"),
        ("round_seconds.p50", 0.25, "0.25 s"),
        ("bytes_sent", 2500, "2.5 kB"),
        ("late_updates", 2500, "2,500"),
        ("membership.bytes.leakage", 0.25, "+25.0 points"),
        ("membership.a.b.accuracy_low", 0.25, "25.0%"),
        ("unknown_metric", 0.25, "0.25"),
    ],
)
def test_format_metric_uses_unit_of_metric_spec(metric, value, expected):
    assert format_metric(metric, value) == expected


@pytest.mark.parametrize(
    ("ranges", "expected"),
    [
        ([], "no round"),
        ([[4, 4]], "round 4"),
        ([[1, 1], [3, 9]], "rounds 1, 3 to 9"),
        ([[n, n] for n in range(1, 16, 2)] + [[20, 22]], "rounds 1, 3, 5, 7, 9, 11, 13, 15 and 3 more"),
    ],
)
def test_format_round_ranges_lists_at_most_eight(ranges, expected):
    assert format_round_ranges(ranges) == expected


@pytest.mark.parametrize(
    "expected",
    [
        {"fedavg": "fedavg", "krum(f=2)": "krum", "nnm(f=2)+median(f=2)": "nnm+median"},
        {"demac(threshold=2, f=2)": "demac(threshold=2)", "demac(gate=false, f=2)": "demac(gate=false)"},
        {"krum": "krum", "krum(f=2)": "krum(f=2)"},
        {"dba(nodes=1+2, rounds=(from=3, to=4))+clip(radius=1e+20)": "dba+clip"},
        {"(from=10)": "(from=10)", "data (old).csv": "data (old).csv", "a)(b+": "a)(b+"},
        {"clip(a=1, b=2)": "clip(a=1, b=2)", "clip(b=2, a=1)": "clip(b=2, a=1)"},
    ],
)
def test_abbreviate_labels_keeps_distinguishing_settings(expected):
    assert abbreviate_labels([*expected, 5, True]) == expected
