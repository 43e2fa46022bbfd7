from pathlib import Path

import pytest
from commands import TIMING_SCENARIO, write_file

from swarm.attacks.backdoors import Backdoor
from swarm.config.errors import ScenarioError
from swarm.config.unused_keys import collect_unused_keys
from swarm.scenario import Scenario, ScenarioFile
from swarm.scenario.overrides import format_toml_value, parse_assignment


def read_scenario(raw_config, overrides=None, case=None):
    return ScenarioFile.from_source(raw_config).with_overrides(overrides).resolve_single_scenario(case)


def test_empty_scenario_resolves_to_documented_defaults():
    raw_config = read_scenario({}).to_dict()
    assert (raw_config["data"]["dataset"], raw_config["data"]["partition"], raw_config["model"]["kind"]) == (
        "digits",
        "iid",
        "mlp",
    )
    training = {"trainers_per_round": 10, "local_epochs": 1, "batch_size": 32, "learning_rate": 0.1}
    training |= {"momentum": 0.9, "global_learning_rate": 1, "weights": "samples"}
    assert raw_config["training"].items() >= training.items()
    network = {"nodes": 10, "topology": "complete", "latency": "10ms", "bandwidth": "100Mbit/s", "loss": 0}
    assert raw_config["network"].items() >= network.items()
    assert raw_config["protocol"] == {
        "election": "random",
        "validators": 10,
        "verify": "recompute",
        "min_updates": 6,
    }


def test_min_updates_default_rises_to_defense_minimum():
    krum = {"kind": "krum", "assumed_attackers": 3}
    assert read_scenario({"defenses": [krum]}).protocol.config.min_updates == 9
    assert read_scenario({"defenses": [krum | {"unchecked": True}]}).protocol.config.min_updates == 6


@pytest.mark.parametrize(
    ("text", "value"),
    [("80ms", "80ms"), ('"80"', "80"), ("80", 80), ("[]", []), ("true", True), ("{ from = 2 }", {"from": 2})],
)
def test_parse_assignment_invalid_toml_is_bare_string(text, value):
    assert parse_assignment(f"a.b={text}") == ("a.b", value)
    assert parse_assignment(f"a.b={format_toml_value(value)}") == ("a.b", value)


def test_scenario_file_with_bom_crlf_and_mixed_case_equals_clean_file(tmp_path):
    clean_path = write_file(tmp_path / "a.toml", TIMING_SCENARIO)
    edited_path = tmp_path / "b.toml"
    text = TIMING_SCENARIO.replace("[model]", "\n[Model]  ").replace("none", "None").replace("1MB", "1 MB")
    edited_path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_scenario(edited_path).to_dict() == read_scenario(clean_path).to_dict()


def test_keys_unused_after_override_are_ignored():
    raw_config = {"rounds": 9, "defenses": [{"kind": "demac", "window": 3}]}
    raw_config["attacks"] = [
        {"kind": "backdoor", "nodes": [1], "rounds": [8]},
        {"kind": "silent", "nodes": [2]},
    ]
    scenario = read_scenario(raw_config, {"rounds": 2, "defenses.0.kind": "median"})
    assert sorted(scenario.ignored_keys) == ["attacks.0", "defenses.0.window"]
    assert [attack.plugin.name for attack in scenario.attacks] == ["silent"]
    with pytest.raises(ScenarioError, match=r"attacks\.0"):
        read_scenario(raw_config, {"rounds": 2, "attacks.0.poison_rate": 0.1})


def test_scenario_with_several_unused_keys_is_resolved_in_one_pass():
    calls = []

    def elect_uniformly(topology):
        calls.append("election")
        return [1] * topology.node_count

    class CountedBackdoor(Backdoor):
        def __init__(self):
            calls.append("attack")

    raw_config = {
        "attacks": [{"kind": CountedBackdoor, "nodes": [1], "rounds": [1, 8, 9]}],
        "faults": [{"kind": "crash", "nodes": [2], "round": 7}],
        "protocol": {"election": elect_uniformly},
    }
    with collect_unused_keys() as errors:
        scenario = Scenario.from_dict(raw_config | {"rounds": 2}, Path())
    assert [error.key for error in errors] == ["faults.0", "attacks.0.rounds.1", "attacks.0.rounds.2"]
    assert (scenario.faults, scenario.attacks[0].rounds_by_node) == ((), {1: {1}})
    assert calls == ["attack", "election"]


def test_timing_only_case_does_not_validate_unused_tables():
    cases = [
        {"name": "timing", "model": {"kind": "none", "size": "1kB"}},
        {"name": "traced", "trace": {"node": 0, "rounds": [1]}},
    ]
    scenario = read_scenario({"trace": {"samples": 5}, "cases": cases}, case="timing")
    assert (scenario.trace, scenario.ignored_keys) == (None, ("trace",))


def test_network_key_unused_in_built_graph_is_ignored_and_not_serialized():
    network = {"nodes": 4, "node": [{"node": 0, "name": "hub", "speed": 2.0}]}
    scenario = read_scenario({"network": network}, {"network.routers": [0]})
    assert scenario.ignored_keys == ("network.node.0.speed",)
    assert scenario.to_dict()["network"]["node"] == [{"node": 0, "name": "hub"}]


def test_misspelled_key_with_or_without_overrides_is_rejected():
    with pytest.raises(ScenarioError, match="latncy"):
        read_scenario({"network": {"latncy": "1s"}}, {"rounds": 2})
    with pytest.raises(ScenarioError, match="latncy"):
        read_scenario({}, {"network.latncy": "1s"})


def test_key_used_by_one_sweep_point_is_ignored_in_others():
    raw_config = {"network": {"degree": 2}, "sweep": {"network.topology": ["ring", "regular"]}}
    assert read_scenario(raw_config, {"network.topology": "ring"}).ignored_keys == ("network.degree",)
    raw_config["sweep"] = {"network.topology": ["ring", "star"]}
    with pytest.raises(ScenarioError, match="degree"):
        read_scenario(raw_config, {"network.topology": "ring"})


def test_points_are_product_of_cases_and_sweep():
    cases = [{"name": "near"}, {"name": "far", "network": {"latency": "1s"}, "expect": {"forks": 0}}]
    scenario_file = ScenarioFile.from_source(
        {"sweep": {"seed": [1, 2], "network": {"nodes": [4]}}, "cases": cases}
    )
    assert [point.label for point in scenario_file.points] == [
        f"{case}, seed={seed}, network.nodes=4" for case in ("near", "far") for seed in (1, 2)
    ]
    last_config = scenario_file.resolve_scenario(scenario_file.points[-1]).to_dict()
    assert (last_config["seed"], last_config["network"]["latency"], last_config["expect"]) == (
        2,
        "1s",
        {"forks": 0},
    )


def test_stagger_with_round_list_assigns_one_round_per_node():
    attack = {"kind": "backdoor", "nodes": [4, 2], "rounds": [3, 5], "stagger": True}
    scenario = read_scenario({"attacks": [attack]})
    active = [
        (node_id, round_number)
        for round_number in range(1, 11)
        for node_id in range(10)
        if scenario.get_poisoning_attack(node_id, round_number)
    ]
    assert active == [(4, 3), (2, 5)]


def test_plugins_in_two_directories_import_their_own_sibling_modules(tmp_path):
    plugin = "import utils\ndef rule(topology):\n    return utils.WEIGHTS\n"
    for directory, weights in (("a", [1, 1, 1, 2]), ("b", [3, 1, 1, 1])):
        write_file(tmp_path / directory / "utils.py", f"WEIGHTS = {weights}")
        write_file(tmp_path / directory / "election.py", plugin)
        path = write_file(
            tmp_path / directory / "s.toml", TIMING_SCENARIO + '[protocol]\nelection = "election.py:rule"'
        )
        election_weights = read_scenario(path).protocol.election_weights
        assert [round(weight / min(election_weights)) for weight in election_weights] == weights


def test_case_without_attack_ignores_swept_attack_keys():
    raw_config = {"attacks": [{"kind": "tamper", "nodes": [1]}], "sweep": {"attacks.0.scale": [2, 3]}}
    scenario_file = ScenarioFile.from_source(
        raw_config | {"cases": [{"name": "attacked"}, {"name": "none", "attacks": []}]}
    )
    scales = [
        [attack.plugin.parameters["scale"] for attack in scenario_file.resolve_scenario(point).attacks]
        for point in scenario_file.points
    ]
    assert scales == [[2], [3], [], []]


def test_override_inside_swept_table_is_rejected():
    scenario_file = ScenarioFile.from_source({"sweep": {"network": [{"nodes": 4}, {"nodes": 6}]}})
    assert (
        scenario_file.with_overrides({"network.loss": 0.1})
        .resolve_scenario(scenario_file.points[1])
        .topology.node_count
        == 6
    )
    with pytest.raises(ScenarioError, match="would overrule"):
        scenario_file.with_overrides({"network.nodes": 9}).resolve_scenario(scenario_file.points[1])


@pytest.mark.parametrize(("encoding", "newline"), [("cp1252", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_scenario_file_in_supported_encoding_is_decoded(tmp_path, encoding, newline):
    path = tmp_path / "s.toml"
    path.write_text('description = "Zürich"\n' + TIMING_SCENARIO, encoding=encoding, newline=newline)
    assert (read_scenario(path).description, read_scenario(path).rounds) == ("Zürich", 3)
