import subprocess
import sys

import pytest

from swarm.scenario import metric_specs


@pytest.mark.parametrize(
    ("key_path", "expected"),
    [
        ("round_seconds.p50", "seconds"),
        ("membership.bytes.leakage_low", "fraction_difference"),
        ("membership.bytes.members", "count"),
    ],
)
def test_find_summary_spec_known_field_has_unit(key_path, expected):
    assert metric_specs.find_summary_spec(key_path).unit == expected


@pytest.mark.parametrize("key_path", ["leakage", "membership.shadow.members_low", "membership.shadow.forks"])
def test_find_summary_spec_unknown_field_returns_none(key_path):
    assert metric_specs.find_summary_spec(key_path) is None


def test_metric_specs_import_loads_no_third_party_library():
    code = "import sys, swarm.scenario.metric_specs; print({'numpy', 'pydantic', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
