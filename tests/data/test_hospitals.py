"""The claims of docs/results/hospitals.md, on one seed."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

import swarm
from swarm.scenario.shipped import find_scenario_file


def run_hospitals(grace, verify):
    overrides = {"seed": 1, "protocol.grace": grace, "cases": [], "protocol.verify": verify}
    result = swarm.run("hospitals", overrides, workers=1)
    assert not result.failures
    return result.summary, result.nodes.query("role != 'router'").set_index("name")


def test_hospitals_table_equals_the_scikit_learn_data_set():
    table, source = (
        pd.read_csv(find_scenario_file("hospitals").with_name("hospitals-patients.csv"), comment="#"),
        load_breast_cancer(),
    )
    np.testing.assert_array_equal(table.iloc[:, 2:], source.data)
    assert table.diagnosis.tolist() == source.target_names[source.target].tolist()


def test_slow_hospital_participates_only_with_a_long_grace_period():
    (short_summary, short_nodes), (long_summary, long_nodes) = (
        run_hospitals("5s", "recompute"),
        run_hospitals("40s", "recompute"),
    )
    assert len(long_nodes) == 8 and long_nodes.test_samples.sum() == 171
    assert (
        short_nodes.participation["Denver Hospital"] == 0 and long_nodes.participation["Denver Hospital"] == 1
    )
    assert long_summary["simulated_seconds"] > 2 * short_summary["simulated_seconds"]


def test_four_validators_receive_four_times_the_updates_of_one_aggregator():
    received_counts = [
        run_hospitals("5s", verify)[1].updates_received.sum() for verify in ("recompute", "signatures")
    ]
    assert received_counts[0] / received_counts[1] == pytest.approx(4, rel=0.15)
