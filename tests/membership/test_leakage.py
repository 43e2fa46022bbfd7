"""Complete runs: an attack exceeds its control if and only if the model leaks membership."""

import math

import pytest

import swarm
from swarm.attacks.membership import METHODS, Guess
from swarm.scenario.sections.data import MissingDataError

METHOD_KEYS = {
    "differential_1": {"references": 60, "features": "sorted"},
    "differential_2": {"references": 60, "features": "sorted"},
    "source": {"victims": [0, 1]},
}
GLOBAL_MODEL_METHODS = [method for method in METHODS if method != "source"]


@pytest.fixture(scope="module")
def create_attacks(create_attack):
    def create_attacks(methods=METHODS, **keys):
        # On its own model the attacker would fit a threshold that an untrained target never reaches.
        return [
            create_attack(method, **METHOD_KEYS.get(method, {"shadow_model": "global"}), **keys)
            for method in methods
        ]

    return create_attacks


@pytest.fixture(scope="module")
def overfitted_result(run_scenario, noisy_scenario, create_attacks):
    return run_scenario(noisy_scenario, {"attacks": create_attacks()})


@pytest.fixture(scope="module")
def untrained_metrics(run_scenario, noisy_scenario, create_attacks):
    return run_scenario(noisy_scenario, {"rounds": 1, "attacks": create_attacks(at_round=0)}).summary[
        "membership"
    ]


@pytest.fixture(scope="module")
def metrics_without_victim(run_scenario, noisy_scenario, create_attacks):
    overrides = {"training.weights": [1e-12, 1, 1], "attacks": create_attacks(GLOBAL_MODEL_METHODS)}
    return run_scenario(noisy_scenario, overrides).summary["membership"]


def compute_tolerance(metrics, *count_names):
    """Return an upper bound on three standard errors of half the difference between two proportions."""
    return 3 * math.sqrt(sum(0.25 / metrics[name] for name in count_names if metrics[name])) / 2


def assert_no_leakage(metrics):
    scale = 1 if metrics["non_members"] else 2  # members are then all of the queries, and not half
    assert abs(metrics["leakage"]) < scale * compute_tolerance(metrics, "members", "controls")
    assert metrics["auc"] == pytest.approx(metrics["control_auc"], abs=0.07)
    assert metrics["chance"] == 0.5
    assert metrics["accuracy"] == pytest.approx(
        0.5, abs=scale * compute_tolerance(metrics, "members", "non_members")
    )
    assert abs(metrics["control_accuracy"] - 0.5) < scale * compute_tolerance(
        metrics, "controls", "non_members"
    )


@pytest.mark.parametrize("method", METHODS)
def test_attack_on_an_untrained_model_equals_its_control_and_chance(untrained_metrics, method):
    assert untrained_metrics[method]["model_round"] == untrained_metrics[method]["victims_seen"] == 0
    assert_no_leakage(untrained_metrics[method])


@pytest.mark.parametrize("method", GLOBAL_MODEL_METHODS)
def test_attack_on_a_model_trained_without_the_victim_finds_no_leakage(metrics_without_victim, method):
    assert_no_leakage(metrics_without_victim[method])


@pytest.mark.parametrize("method", METHODS)
def test_attack_on_an_overfitted_model_exceeds_its_control(overfitted_result, method):
    metrics = overfitted_result.summary["membership"][method]
    assert metrics["leakage_low"] > 0
    assert metrics["auc_low"] > metrics["control_auc_high"]
    assert metrics["control_accuracy"] == pytest.approx(0.5, abs=0.07)


def test_distinguishing_classes_is_not_leakage(run_scenario, create_attack):
    """Even untrained, a model has different outputs for different digits."""
    keys = {"victims": [0, 1], "references": 40, "non_members": "none", "at_round": 0}
    methods = ("shadow", "differential_1", "differential_2")
    data = {"partition": "labels", "classes": [[0, 1], [2, 3], [4, 5]], "node_test": 0.5}
    attacks = [create_attack(method, **keys) for method in methods]
    result = run_scenario({"rounds": 1, "data": data, "network": {"nodes": 3}, "attacks": attacks})
    for metrics in result.summary["membership"].values():
        assert metrics["control_accuracy"] > 0.65 > metrics["chance"]
        assert abs(metrics["leakage"]) < 2 * compute_tolerance(metrics, "members", "controls")
        assert metrics["label_only_accuracy"] == 1


def test_user_method_has_the_accuracy_that_yeom_predicts(run_scenario, noisy_scenario, create_attack):
    def correct(spy, queries):
        outputs = spy.target(queries)
        return Guess.whether(outputs.logs.argmax(axis=1) == outputs.labels, threshold=0.5)

    summary = run_scenario(noisy_scenario, {"attacks": [create_attack(correct)]}).summary
    metrics = summary["membership"]["correct"]
    assert metrics["accuracy"] == pytest.approx((1 + metrics["recall"] - summary["accuracy"]) / 2, abs=0.02)


def test_summary_is_the_mean_over_attacker_victim_pairs(run_scenario, noisy_scenario, create_attack):
    result = run_scenario(
        noisy_scenario, {"network.nodes": 4, "attacks": [create_attack(nodes=[2, 3], victims=[0, 1])]}
    )
    rows = result.membership
    assert list(zip(rows.attacker, rows.victims, strict=True)) == [(2, "0"), (2, "1"), (3, "0"), (3, "1")]
    for field in ("accuracy", "control_accuracy", "auc", "members"):
        assert result.summary["membership"]["loss"][field] == pytest.approx(rows[field].mean())


def test_attacks_are_deterministic_and_affect_neither_training_nor_each_other(
    run_scenario, noisy_scenario, create_attacks, overfitted_result
):
    rerun = run_scenario(noisy_scenario, {"attacks": create_attacks()[::-1]}, cache=True)
    assert rerun.summary["membership"] == overfitted_result.summary["membership"]
    assert run_scenario(noisy_scenario).summary["ledger_head"] == overfitted_result.summary["ledger_head"]


def test_shared_membership_scenario_passes_unchanged(shared):
    try:
        result = swarm.run(shared / "scenarios/membership.scenario.toml", workers=1)
    except MissingDataError as error:
        pytest.skip(str(error))
    assert len(result.expectations) == 4  # its own three, and that it finished
    assert result.failures == []
