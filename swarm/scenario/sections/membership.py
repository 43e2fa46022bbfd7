"""The [[attacks]] tables of kind `membership`: the method, the victims and the attacker's knowledge."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from swarm.attacks.membership import METHODS
from swarm.attacks.traits import MembershipTraits, get_membership_traits
from swarm.config.base import CaseInsensitive, NestedConfig, NodeRef, PluginConfigModel, join_key_path
from swarm.config.errors import ScenarioError, UnusedKeyError
from swarm.config.plugins import Plugin, PluginRegistry
from swarm.config.unused_keys import report_unused_key
from swarm.network import Topology
from swarm.scenario.node_references import resolve_node_ids

MEMBERSHIP_METHODS = PluginRegistry("membership method", METHODS)

_MAX_PAIRS = 10_000


class MembershipConfig(PluginConfigModel):
    """Each attacker trains honestly, and independently predicts whether a victim trained on a sample."""

    kind: Any = Field(description="`membership`.")
    method: Any = Field("shadow", description="A built-in, or a function of a `Spy` and the queries.")
    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,59}$"), CaseInsensitive] | None = Field(
        None, description="Its name in the results. Default: the method's."
    )
    nodes: list[NodeRef] = Field(min_length=1, description="The attackers, by number or name.")
    victims: list[NodeRef] | None = Field(None, min_length=1, description="Default: all other nodes.")
    target: Annotated[Literal["global", "update"], CaseInsensitive] = Field(
        "global", description="The global model, or the victim's own if its update reached the attacker."
    )
    seen_as: Annotated[Literal["validator", "aggregator"], CaseInsensitive] | None = Field(
        None, description="Use only the updates that it received in this role."
    )
    at_round: int | None = Field(None, ge=0, description="Use nothing from later rounds. Default: the last.")
    shadow_model: Annotated[Literal["own", "global"], CaseInsensitive] = Field(
        "own", description="The model on which it fits its threshold or classifier."
    )
    references: int = Field(
        0,
        ge=0,
        le=1_000_000,
        description="The attacker knows this many members of each victim, and as many unseen samples.",
    )
    non_members: Annotated[Literal["unseen", "others", "none"], CaseInsensitive] = Field(
        "unseen", description="Samples that no node trained on; also other nodes' members; or none."
    )
    non_members_per_member: float = Field(
        1.0, ge=1e-3, le=1e3, description="The class ratio on which it is fitted and evaluated."
    )
    group_size: int = Field(
        1, ge=1, le=10_000, description="The number of samples, all with the same owner, in one query."
    )
    samples: int = Field(
        5000, ge=2, le=1_000_000, description="The maximum number of queried samples of each kind."
    )


@dataclass(frozen=True)
class ResolvedMembershipAttack:
    key: str
    name: str
    method: Plugin
    nodes: tuple[int, ...]
    victims: tuple[int, ...]
    at_round: int
    config: MembershipConfig

    @property
    def traits(self) -> MembershipTraits:
        return get_membership_traits(self.method.target)

    @property
    def is_source_inference(self) -> bool:
        return self.traits.infers_source

    @property
    def predicts_owner(self) -> bool:
        """Whether it chooses among all its victims. Otherwise it tests each victim separately."""
        return self.is_source_inference or self.config.references > 0

    @property
    def includes_non_members(self) -> bool:
        return self.config.non_members != "none" and not self.is_source_inference

    @property
    def reads_updates(self) -> bool:
        return self.is_source_inference or self.config.target == "update"

    @property
    def fits_on_references(self) -> bool:
        return self.traits.fits_on_references and self.config.references > 0

    @property
    def fits_on_own_data(self) -> bool:
        return not (self.is_source_inference or self.fits_on_references)

    def get_unused_keys(self) -> dict[str, list[str]]:
        """Return the keys that have no effect on this attack, grouped by the reason."""
        is_unused_by_key = {
            "references": self.traits.references == "unused",
            "group_size": not self.traits.supports_groups,
            "non_members": self.is_source_inference,
            "shadow_model": not self.fits_on_own_data,
        }
        return {
            f"on this {self.method.name} attack": [key for key in is_unused_by_key if is_unused_by_key[key]],
            'unless target = "update"': [] if self.reads_updates else ["seen_as"],
            "without non-members": [] if self.includes_non_members else ["non_members_per_member"],
        }

    def to_dict(self) -> dict[str, Any]:
        unused_keys = [key for keys in self.get_unused_keys().values() for key in keys]
        resolved_values: dict[str, Any] = {
            "name": self.name,
            "nodes": list(self.nodes),
            "victims": list(self.victims),
            "at_round": self.at_round,
        }
        if self.is_source_inference:
            resolved_values["target"] = "update"
        return (
            {"kind": "membership", "method": self.method.reference}
            | self.config.to_dict("kind", "method", *unused_keys)
            | resolved_values
            | self.method.serialized_parameters
        )


def is_membership_table(raw_config: object) -> bool:
    return isinstance(raw_config, dict) and any(
        str(key).lower() == "kind" and str(value).strip().lower() == "membership"
        for key, value in raw_config.items()
    )


def resolve_membership_attacks(
    tables: Iterable[tuple[str, NestedConfig[MembershipConfig]]],
    directory: Path,
    topology: Topology,
    round_count: int,
    has_model: bool,
) -> tuple[ResolvedMembershipAttack, ...]:
    """Return the attacks in `tables`, which must have unique names. Without a model, report them instead."""
    attacks_by_name: dict[str, ResolvedMembershipAttack] = {}
    for key_path, table in tables:
        if not has_model:
            message = "membership inference has no effect in a timing-only run; remove it"
            report_unused_key(UnusedKeyError(key_path, message))
            continue
        attack = _resolve_attack(table.get_value(key_path), key_path, directory, topology, round_count)
        if (other_attack := attacks_by_name.setdefault(attack.name, attack)) is not attack:
            message = f"{other_attack.key} is also {attack.name!r}; give each a name"
            raise ScenarioError(join_key_path(key_path, "name"), message)
    return tuple(attacks_by_name.values())


def _resolve_attack(
    config: MembershipConfig, key_path: str, directory: Path, topology: Topology, round_count: int
) -> ResolvedMembershipAttack:
    method = MEMBERSHIP_METHODS.resolve_from_config(config, "method", key_path, directory)
    node_ids = resolve_node_ids(config.nodes, topology, join_key_path(key_path, "nodes"), members_only=True)
    victim_ids = tuple(node_id for node_id in topology.members if node_id not in node_ids)
    if config.victims:
        victims_key = join_key_path(key_path, "victims")
        victim_ids = resolve_node_ids(config.victims, topology, victims_key, members_only=True)
    name = config.name or method.name.lower()
    at_round = round_count if config.at_round is None else min(config.at_round, round_count)
    attack = ResolvedMembershipAttack(key_path, name, method, node_ids, victim_ids, at_round, config)
    for reason, keys in attack.get_unused_keys().items():
        config = config.discard_unused_keys(key_path, reason, *keys)
    if (config.at_round or 0) > round_count:
        message = f"is after the last round, {round_count}; lower it"
        report_unused_key(UnusedKeyError(join_key_path(key_path, "at_round"), message))
        config = config.model_copy(update={"at_round": None})
    attack = replace(attack, config=config)
    _validate_attack(attack)
    return attack


def _validate_attack(attack: ResolvedMembershipAttack) -> None:
    config, victim_count, method_name = attack.config, len(attack.victims), attack.method.name
    has_explicit_global_target = "target" in config.model_fields_set and config.target == "global"
    violations_by_key = {
        "nodes": (victim_count == 0, "leaves no node to attack; name fewer, or raise network.nodes"),
        "victims": (
            attack.fits_on_own_data and not set(attack.victims).isdisjoint(attack.nodes),
            "holds an attacker, which knows its own samples; remove it",
        ),
        "references": (
            attack.traits.references == "required" and not config.references,
            f"{method_name} compares with some of each victim's members; grant them, as in references = 500",
        ),
        "non_members": (
            config.non_members == "none" and not (attack.predicts_owner and victim_count > 1),
            "leaves only one answer; name two victims or more, and grant references",
        ),
        "method": (
            attack.is_source_inference and victim_count < 2,
            f"{method_name} needs two victims or more; name them",
        ),
        "target": (
            (attack.is_source_inference and has_explicit_global_target)
            or (attack.fits_on_references and victim_count > 1 and config.target == "update"),
            "only source compares several victims' updates, and it reads nothing else; remove target",
        ),
        "kind": (
            len(attack.nodes) * victim_count > _MAX_PAIRS,
            f"has over {_MAX_PAIRS:,} pairs of attacker and victim; name fewer",
        ),
    }
    for key, (is_violated, message) in violations_by_key.items():
        if is_violated:
            raise ScenarioError(join_key_path(attack.key, key), message)
