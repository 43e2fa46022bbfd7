"""The [[attacks]] tables of poisoning and protocol attacks: the plug-in, its nodes and their schedule."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from swarm.attacks import BUILTINS, Conduct
from swarm.attacks.traits import TriggerAttack, get_attack_traits
from swarm.config.base import ConfigModel, NestedConfig, NodeRef, PluginConfigModel, join_key_path
from swarm.config.errors import ScenarioError, UnusedKeyError
from swarm.config.plugins import Plugin, PluginRegistry
from swarm.config.unused_keys import report_unused_key
from swarm.network import Topology
from swarm.scenario.node_references import resolve_node_ids

ATTACKS = PluginRegistry("attack", BUILTINS, suggested_names=("membership",))

RoundNumber = Annotated[int, Field(ge=1)]
Schedule = range | frozenset[int]
"""The rounds in which one node attacks."""

_CAPABILITY_KEYS = ("forge_score", "knows")


class RoundRangeConfig(ConfigModel):
    first: RoundNumber = Field(1, alias="from")
    last: RoundNumber | None = Field(None, alias="to")


class AttackConfig(PluginConfigModel):
    kind: Any = Field(description="A built-in, a function that returns an update, or a `Conduct` class.")
    nodes: list[NodeRef] = Field(min_length=1, description="The attackers, by number or name.")
    rounds: list[RoundNumber | None] | dict[str, Any] | None = Field(
        None, description="A list, or `{ from = 10, to = 20 }` with either bound. Default: every round."
    )
    stagger: bool = Field(False, description="The k-th node attacks only in the k-th round.")
    forced: bool = Field(True, description="Select a poisoning node as a trainer whenever it attacks.")
    forge_score: bool = Field(
        False, description="Report the GradScore that honest training would have produced."
    )
    knows: Literal["own_data", "honest_updates"] = Field(
        "own_data", description="Its own and its colluders' data, or also the honest trainers' updates."
    )


@dataclass(frozen=True)
class ResolvedAttack:
    key: str
    plugin: Plugin
    rounds_by_node: Mapping[int, Schedule]
    config: AttackConfig

    @property
    def is_protocol_attack(self) -> bool:
        return isinstance(self.plugin.instance, Conduct)

    @property
    def is_poisoning(self) -> bool:
        """A backdoor passed as an object has its `poison_rate` as an attribute, not as a parameter."""
        default_rate = getattr(self.plugin.instance, "poison_rate", None)
        return not self.is_protocol_attack and self.plugin.parameters.get("poison_rate", default_rate) != 0

    @property
    def has_trigger(self) -> bool:
        return isinstance(self.plugin.instance, TriggerAttack)

    @property
    def first_round(self) -> int:
        return min(map(min, self.rounds_by_node.values()))

    def is_active(self, node_id: int, round_number: int) -> bool:
        return round_number in self.rounds_by_node.get(node_id, ())

    def get_active_nodes(self, round_number: int) -> list[int]:
        return [node_id for node_id, schedule in self.rounds_by_node.items() if round_number in schedule]

    def to_dict(self) -> dict[str, Any]:
        schedules = list(self.rounds_by_node.values())
        if self.config.stagger:
            rounds: object = [min(schedule) for schedule in schedules]
        elif isinstance(schedule := schedules[0], range):
            rounds = {"from": schedule[0], "to": schedule[-1]}
        else:
            rounds = sorted(schedule)
        fields = AttackConfig.model_fields
        omitted_keys = [key for key in _CAPABILITY_KEYS if getattr(self.config, key) == fields[key].default]
        if self.is_protocol_attack:
            omitted_keys.append("forced")
        return (
            {"kind": self.plugin.reference, "nodes": list(self.rounds_by_node), "rounds": rounds}
            | self.config.to_dict("kind", "nodes", "rounds", *omitted_keys)
            | self.plugin.serialized_parameters
        )


def resolve_attacks(
    tables: Iterable[tuple[str, NestedConfig[AttackConfig]]],
    directory: Path,
    topology: Topology,
    round_count: int,
    trainer_count: int,
    has_model: bool,
) -> tuple[ResolvedAttack, ...]:
    """Return the attacks in `tables` that have an effect. `tables` holds each table with its key path."""
    scheduled_attacks = [
        attack
        for key_path, table in tables
        if (attack := _resolve_attack(table.get_value(key_path), key_path, directory, topology, round_count))
    ]
    attacks = []
    for attack in scheduled_attacks:
        if has_model or attack.is_protocol_attack:
            attacks.append(attack)
        else:
            message = "poisoning has no effect in a timing-only run; remove it"
            report_unused_key(UnusedKeyError(attack.key, message))
    for round_number in get_start_rounds(attacks):
        _validate_round(attacks, round_number, trainer_count)
    return tuple(attacks)


def get_start_rounds(attacks: Sequence[ResolvedAttack]) -> list[int]:
    """Return the rounds in which a schedule starts. In no other round does a node become active."""
    return sorted({
        start_round
        for attack in attacks
        for schedule in set(attack.rounds_by_node.values())
        for start_round in (schedule[:1] if isinstance(schedule, range) else schedule)
    })  # fmt: skip


def get_forced_trainers(attacks: Sequence[ResolvedAttack], round_number: int) -> list[int]:
    """Return the poisoning nodes that must be selected as trainers in `round_number`."""
    return [
        node_id
        for attack in attacks
        if attack.is_poisoning and attack.config.forced
        for node_id in attack.get_active_nodes(round_number)
    ]


def _validate_round(attacks: Sequence[ResolvedAttack], round_number: int, trainer_count: int) -> None:
    """A node runs at most one attack of each type, and the forced trainers must fit in the round."""
    for first, second in combinations(attacks, 2):
        is_same_type = (first.is_protocol_attack and second.is_protocol_attack) or (
            first.is_poisoning and second.is_poisoning
        )
        if is_same_type and (
            node_ids := set(first.get_active_nodes(round_number)) & set(second.get_active_nodes(round_number))
        ):
            message = f"node {min(node_ids)} already runs {first.key} in round {round_number}"
            raise ScenarioError(second.key, f"{message}; give them other nodes or rounds")
    if (forced_count := len(get_forced_trainers(attacks, round_number))) > trainer_count:
        raise ScenarioError(
            "attacks",
            f"{forced_count} attackers must train in round {round_number}, which has {trainer_count} "
            "trainers; raise training.trainers_per_round or add forced = false",
        )


def _resolve_attack(
    config: AttackConfig, key_path: str, directory: Path, topology: Topology, round_count: int
) -> ResolvedAttack | None:
    """Return None if the attack is scheduled in no round of the run."""
    plugin = ATTACKS.resolve_from_config(config, "kind", key_path, directory)
    if "victims" in plugin.parameters:
        victims_key = join_key_path(key_path, "victims")
        victim_ids = resolve_node_ids(plugin.parameters["victims"], topology, victims_key, members_only=True)
        plugin = replace(plugin, parameters=plugin.parameters | {"victims": list(victim_ids)})
    node_ids = resolve_node_ids(config.nodes, topology, join_key_path(key_path, "nodes"), members_only=True)
    if not (rounds := _resolve_rounds(config, key_path, round_count)):
        message = f"none of its rounds is in the run, 1 to {round_count}; change them or raise rounds"
        report_unused_key(UnusedKeyError(key_path, message))
        return None
    rounds_by_node = _assign_schedules(node_ids, rounds, config.stagger, key_path)
    return _apply_traits(ResolvedAttack(key_path, plugin, rounds_by_node, config))


def _resolve_rounds(config: AttackConfig, key_path: str, round_count: int) -> range | list[int | None]:
    """Return the attack's rounds within the run. None holds the index of a removed list item."""
    key = join_key_path(key_path, "rounds")
    if not isinstance(config.rounds, list):
        bounds = RoundRangeConfig.parse_config(config.rounds or {}, key)
        if bounds.last is not None and bounds.last < bounds.first:
            raise ScenarioError(key, "ends before it starts; make `to` at least `from`")
        return range(bounds.first, min(bounds.last or round_count, round_count) + 1)
    rounds = [number if number and number <= round_count else None for number in config.rounds]
    if not any(rounds):
        return []
    for index, round_number in enumerate(config.rounds):
        if round_number and round_number > round_count:
            message = f"is after the last round, {round_count}; remove it"
            report_unused_key(UnusedKeyError(join_key_path(key, index), message))
    return rounds


def _assign_schedules(
    node_ids: Sequence[int], rounds: range | list[int | None], is_staggered: bool, key_path: str
) -> dict[int, Schedule]:
    if not is_staggered:
        return dict.fromkeys(
            node_ids, rounds if isinstance(rounds, range) else frozenset(filter(None, rounds))
        )
    if len(rounds) < len(node_ids) or (isinstance(rounds, list) and len(rounds) > len(node_ids)):
        actual = "it lists" if isinstance(rounds, list) else f"rounds {rounds[0]} to {rounds[-1]} make"
        raise ScenarioError(
            join_key_path(key_path, "rounds"),
            f"stagger needs one round for each of the {len(node_ids)} nodes, and {actual} {len(rounds)}; "
            "change the rounds or the nodes",
        )
    return {
        node_id: frozenset([round_number])
        for node_id, round_number in zip(node_ids, rounds, strict=False)
        if round_number
    }


def _apply_traits(attack: ResolvedAttack) -> ResolvedAttack:
    """Validate `attack` against its plug-in's traits, and return it without the keys that have no effect."""
    plugin, config, traits = attack.plugin, attack.config, get_attack_traits(attack.plugin.target)
    if attack.is_protocol_attack:
        config = config.discard_unused_keys(attack.key, "on a protocol attack", "forced", *_CAPABILITY_KEYS)
        if traits.aggregator_only_keys and plugin.parameters.get("role") == "validator":
            reasons = dict.fromkeys(traits.aggregator_only_keys, 'with role = "validator"')
            plugin = plugin.discard_unused_parameters(attack.key, reasons)
    elif traits.min_known_updates == 0:
        reason = f"on {plugin.name}, which reads no honest updates"
        config = config.discard_unused_keys(attack.key, reason, "knows")
    elif config.knows == "own_data" and len(attack.rounds_by_node) < (traits.min_known_updates or 0):
        raise ScenarioError(
            join_key_path(attack.key, "nodes"),
            f"{plugin.name} needs the spread of {traits.min_known_updates} or more honest updates; "
            'add a colluder, or knows = "honest_updates"',
        )
    return replace(attack, plugin=plugin, config=config)
