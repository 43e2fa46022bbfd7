import pickle
from typing import Annotated, Literal

import pytest
from pydantic import Field

from swarm.config.base import (
    CaseInsensitive,
    ConfigModel,
    Fraction,
    NestedConfig,
    NodeRef,
    list_nested_tables,
)
from swarm.config.errors import ScenarioError, UnusedKeyError, format_suggestion
from swarm.config.units import Microseconds
from swarm.config.unused_keys import collect_unused_keys


class LinkConfig(ConfigModel):
    start: int = Field(alias="from")
    latency_us: Microseconds = Field(10_000, alias="latency")
    timeout: Microseconds | None = None
    loss: Fraction = 0.0
    shape: Annotated[Literal["ring", "star"], CaseInsensitive] = "ring"
    version: Literal[1, 2] = 1
    nodes: list[NodeRef] | None = None


def test_parse_config_keys_in_any_case_round_trip_with_defaults():
    link = LinkConfig.parse_config({"FROM": 1, "timeout": "2 s", "shape": " Star", "loss": 1}, "link")
    assert (link.start, link.timeout, link.shape) == (1, 2_000_000, "star")
    expected = {"from": 1, "latency": "10ms", "timeout": "2s", "loss": 1.0, "shape": "star", "version": 1}
    assert link.to_dict() == expected
    assert LinkConfig.parse_config(expected, "link").to_dict() == expected


@pytest.mark.parametrize(
    ("raw_config", "message"),
    [
        ({"latancy": "1s"}, "link.latancy: unknown key; did you mean 'latency'?"),
        ({"latency_us": 5}, "link.latency_us: unknown key; did you mean 'latency'?"),
        (
            {"zzz": 1},
            "link.zzz: unknown key; choose from from, latency, timeout, loss, shape, version, nodes",
        ),
        ({"loss": 0, "Loss": 1}, "link.loss: is given twice; keep one"),
        ({"loss": 5}, "link.loss: cannot be 5: it should be less than or equal to 1"),
        ({"loss": "0.1"}, "link.loss: cannot be '0.1': it should be of type number"),
        ({"loss": True}, "link.loss: cannot be True: it should be of type number"),
        ({"loss": float("nan")}, "link.loss: cannot be nan: it should be a finite number"),
        ({"from": 1.5}, "link.from: cannot be 1.5: it should be of type integer"),
        ({"shape": "stars"}, "link.shape: cannot be 'stars': did you mean 'star'?"),
        ({"version": 3}, "link.version: cannot be 3: it should be 1 or 2"),
        ({"nodes": [0, 1.5]}, "link.nodes.1: cannot be 1.5: it should be of type integer or string"),
        ({"timeout": "5m"}, "link.timeout: cannot be '5m': unknown unit 'm'; use us, ms, s, min, h or d"),
    ],
)
def test_parse_config_invalid_value_names_key_and_hint(raw_config, message):
    with pytest.raises(ScenarioError) as exception_info:
        LinkConfig.parse_config({"from": 0} | raw_config, "link")
    assert str(exception_info.value) == message


@pytest.mark.parametrize(
    ("raw_config", "message"), [({}, r"^link\.from: is required; add it$"), (3, "^link: must be a table")]
)
def test_parse_config_missing_key_or_table_is_named(raw_config, message):
    with pytest.raises(ScenarioError, match=message):
        LinkConfig.parse_config(raw_config, "link")


def test_parse_with_parameters_returns_undeclared_keys_without_mutating_input():
    raw_config = {"from": 2, "radius": 3}
    link, parameters = LinkConfig.parse_with_parameters(raw_config, "link")
    assert (link.start, parameters, raw_config) == (2, {"radius": 3}, {"from": 2, "radius": 3})


def test_discard_unused_keys_without_collector_raises_for_explicit_key_only():
    link = LinkConfig.parse_config({"from": 0, "latency": "10ms"}, "link")
    with pytest.raises(UnusedKeyError, match=r"^link\.latency: has no effect here; remove it$"):
        link.discard_unused_keys("link", "here", "loss", "latency_us")


def test_collect_unused_keys_lists_each_key_once_and_fields_are_reset():
    with collect_unused_keys() as errors:
        link = LinkConfig.parse_config({"from": 0, "latency": "1s", "zzz": 1}, "link")
        link.discard_unused_keys("link", "here", "latency_us")
        reset_link = link.discard_unused_keys("link", "here", "loss", "latency_us")
    assert [error.key for error in errors] == ["link.zzz", "link.latency"]
    assert (reset_link.latency_us, reset_link.model_fields_set) == (10_000, {"start"})
    assert (link.latency_us, link.model_fields_set) == (1_000_000, {"start", "latency_us"})


class RouteConfig(ConfigModel):
    links: NestedConfig[list[NestedConfig[LinkConfig]]]


def test_nested_config_errors_are_deferred_and_have_full_key_paths():
    raw_links = [{"from": 1}, None, {"From": 2, "Loss": 5, "zzz": 1}]
    route = RouteConfig.parse_config({"Links": raw_links}, "route")
    (first_path, first_table), (second_path, second_table) = list_nested_tables(route.links, "route.links")
    assert first_table.get_value(first_path).start == 1
    with (
        collect_unused_keys() as errors,
        pytest.raises(ScenarioError, match=r"^route\.links\.2\.loss: cannot"),
    ):
        second_table.get_value(second_path)
    assert [error.key for error in errors] == ["route.links.2.zzz"]


def test_scenario_error_after_pickling_names_its_source():
    assert (
        str(pickle.loads(pickle.dumps(ScenarioError("seed", "is odd", "a.toml")))) == "a.toml: seed: is odd"
    )


def test_format_suggestion_many_choices_are_truncated():
    assert format_suggestion("x", []) == "remove it"
    assert format_suggestion("x", map(str, range(1000))).endswith("38, 39, ...")
