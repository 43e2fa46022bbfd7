"""The nested model of a scenario file, and `Scenario`: one run's settings, validated across tables."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag

from swarm.config.base import ConfigModel, NestedConfig, list_nested_tables
from swarm.network import NetworkConfig, Topology
from swarm.scenario.expectations import Expectation, discard_unmatched_expectations, parse_expectations
from swarm.scenario.sections.attacks import AttackConfig, ResolvedAttack, resolve_attacks
from swarm.scenario.sections.data import DataConfig, ResolvedData
from swarm.scenario.sections.defenses import (
    DefenseConfig,
    ResolvedDefense,
    compute_min_updates,
    resolve_defenses,
)
from swarm.scenario.sections.faults import AnyFaultConfig, FaultConfig, resolve_faults
from swarm.scenario.sections.membership import (
    MembershipConfig,
    ResolvedMembershipAttack,
    is_membership_table,
    resolve_membership_attacks,
)
from swarm.scenario.sections.model import ModelConfig, ResolvedModel
from swarm.scenario.sections.network import resolve_network
from swarm.scenario.sections.privacy import PrivacyConfig
from swarm.scenario.sections.protocol import ProtocolSectionConfig, ResolvedProtocol
from swarm.scenario.sections.trace import TraceConfig
from swarm.scenario.sections.training import TrainingConfig

FILE_LEVEL_KEYS = ("sweep", "cases", "marks")
"""The keys that apply to a scenario file, and not to one of its runs."""
_SUGGESTED_KEYS = (
    *FILE_LEVEL_KEYS,
    *(f"network.{key}" for key in ("nodes", "topology", "latency", "bandwidth")),
)

AnyAttackConfig = Annotated[
    Annotated[AttackConfig, Tag("active")] | Annotated[MembershipConfig, Tag("membership")],
    Discriminator(lambda raw_config: "membership" if is_membership_table(raw_config) else "active"),
]


def _create_table_field(model: type[ConfigModel]) -> Any:
    """Return a field whose default is an empty table."""
    return Field(default_factory=partial(NestedConfig.validate_config, {}, model.model_validate))


def _create_list_field() -> Any:
    return Field(default_factory=lambda: NestedConfig([], []))


class ScenarioConfig(ConfigModel):
    description: str = Field("", description="A one-line summary, for `swarm list`.")
    seed: int = Field(0, ge=0, lt=2**63, description="The seed from which all random streams derive.")
    rounds: int = Field(10, ge=1, le=1_000_000, description="The number of global models to commit.")
    twin: bool | None = Field(
        None,
        description="Also train a counterfactual model, with the same trainers and no poisoning, to measure "
        "`attack_free_success` and `divergence`. Default: true if an attack has a trigger.",
    )
    data: NestedConfig[DataConfig] = _create_table_field(DataConfig)
    model: NestedConfig[ModelConfig] = _create_table_field(ModelConfig)
    training: NestedConfig[TrainingConfig] = _create_table_field(TrainingConfig)
    privacy: NestedConfig[PrivacyConfig] = _create_table_field(PrivacyConfig)
    trace: NestedConfig[TraceConfig] = _create_table_field(TraceConfig)
    network: Any = Field({})
    """Validated by `swarm.network`, after the data's sites are known."""
    protocol: NestedConfig[ProtocolSectionConfig] = _create_table_field(ProtocolSectionConfig)
    defenses: NestedConfig[list[NestedConfig[DefenseConfig]]] = _create_list_field()
    attacks: NestedConfig[list[NestedConfig[AnyAttackConfig]]] = _create_list_field()
    faults: NestedConfig[list[NestedConfig[AnyFaultConfig]]] = _create_list_field()
    expect: Any = Field({})
    """Its keys are expressions, which `parse_expectations` validates."""

    def discard_learning_keys(self) -> Self:
        """Report the non-empty settings that need a model, and return a copy without them."""
        raw_values = {
            "data": self.data.raw_config,
            "defenses": self.defenses.raw_config,
            "twin": self.twin,
            "privacy": self.privacy.raw_config,
            "trace": self.trace.raw_config,
        }
        unused_keys = [key for key, raw_value in raw_values.items() if raw_value]
        return self.discard_unused_keys("", "in a timing-only run", *unused_keys)


@dataclass(frozen=True)
class Scenario:
    description: str
    seed: int
    rounds: int
    data: ResolvedData | None
    """None in a timing-only run."""
    model: ResolvedModel
    training: TrainingConfig
    network: NetworkConfig
    topology: Topology
    protocol: ResolvedProtocol
    defenses: tuple[ResolvedDefense, ...]
    attacks: tuple[ResolvedAttack, ...]
    faults: tuple[FaultConfig, ...]
    expectations: tuple[Expectation, ...]
    twin: bool = False
    """Whether to train the attack-free counterfactual model."""
    membership_attacks: tuple[ResolvedMembershipAttack, ...] = ()
    privacy: PrivacyConfig | None = None
    trace: TraceConfig | None = None
    ignored_keys: tuple[str, ...] = ()
    """The keys of the file that have no effect in this run because of overrides."""

    @classmethod
    def from_dict(cls, raw_config: dict[str, Any], directory: Path) -> Self:
        """Resolve the tables in dependency order. Each key without an effect goes to `report_unused_key`."""
        config = ScenarioConfig.parse_config(raw_config, "", _SUGGESTED_KEYS)
        round_count = config.rounds
        expectations = parse_expectations(config.expect, round_count)
        model = ResolvedModel.from_config(config.model.get_value("model"), directory)
        if not (has_model := model.builder is not None):
            config = config.discard_learning_keys()
        data = ResolvedData.from_config(config.data.get_value("data"), directory) if has_model else None
        network, topology = resolve_network(
            config.network, directory, data.sites if data else (), config.seed
        )
        if data:
            data.map_sites_to_nodes(topology)
        faults = resolve_faults(list_nested_tables(config.faults, "faults"), topology, round_count)
        training = config.training.get_value("training").resolve_config(topology, has_model)
        trainer_count = training.trainers_per_round

        active_tables: dict[str, NestedConfig[Any]] = {}
        membership_tables: dict[str, NestedConfig[Any]] = {}
        for key_path, table in list_nested_tables(config.attacks, "attacks"):
            (membership_tables if is_membership_table(table.raw_config) else active_tables)[key_path] = table
        attacks = resolve_attacks(
            active_tables.items(), directory, topology, round_count, trainer_count, has_model
        )
        membership_attacks = resolve_membership_attacks(
            membership_tables.items(), directory, topology, round_count, has_model
        )
        expectations = discard_unmatched_expectations(
            expectations, [attack.name for attack in membership_attacks]
        )

        defenses = resolve_defenses(list_nested_tables(config.defenses, "defenses"), directory, round_count)
        min_updates = compute_min_updates(defenses, trainer_count)
        protocol = ResolvedProtocol.from_config(
            config.protocol.get_value("protocol"), directory, topology, trainer_count, min_updates
        )
        privacy = trace = None
        if config.privacy.raw_config != {}:
            privacy = config.privacy.get_value("privacy")
            privacy.validate_dependencies()
        if config.trace.raw_config != {}:
            trace = config.trace.get_value("trace").resolve_config(topology, round_count)
        twin = any(attack.has_trigger for attack in attacks) if config.twin is None else config.twin
        return cls(
            config.description, config.seed, round_count, data, model, training, network, topology, protocol,
            defenses, attacks, faults, expectations, twin, membership_attacks, privacy, trace,
        )  # fmt: skip

    def to_dict(self) -> dict[str, Any]:
        """Return the scenario as a file writes it, with every default explicit except derived timeouts."""
        tables = {
            "description": self.description,
            "seed": self.seed,
            "rounds": self.rounds,
            "twin": self.twin if self.twin or any(attack.has_trigger for attack in self.attacks) else None,
            "data": self.data and self.data.to_dict(),
            "model": self.model.to_dict(),
            "training": self.training.to_effective_dict(has_model=self.data is not None),
            "privacy": self.privacy and self.privacy.to_dict(),
            "trace": self.trace and self.trace.to_dict(),
            "network": self.network.to_dict(),
            "protocol": self.protocol.to_dict(),
            "defenses": [defense.to_dict() for defense in self.defenses],
            "attacks": [attack.to_dict() for attack in self.attacks]
            + [attack.to_dict() for attack in self.membership_attacks],
            "faults": [fault.to_dict() for fault in self.faults],
            "expect": {
                expectation.key: expectation.raw_value
                for expectation in self.expectations
                if not (expectation.is_implicit or expectation.spans_runs)
            },
        }
        return {key: value for key, value in tables.items() if value or value == 0}

    def get_poisoning_attack(self, node_id: int, round_number: int) -> ResolvedAttack | None:
        for attack in self.attacks:
            if attack.is_poisoning and attack.is_active(node_id, round_number):
                return attack
        return None

    def get_protocol_attack(self, node_id: int, round_number: int) -> ResolvedAttack | None:
        for attack in self.attacks:
            if attack.is_protocol_attack and attack.is_active(node_id, round_number):
                return attack
        return None

    @property
    def byzantine_nodes(self) -> set[int]:
        """The nodes that attack the protocol in any round."""
        return {
            node_id
            for attack in self.attacks
            if attack.is_protocol_attack
            for node_id in attack.rounds_by_node
        }

    @property
    def attacker_nodes(self) -> set[int]:
        """The nodes that attack the protocol or poison an update in any round."""
        return self.byzantine_nodes | {
            node_id for attack in self.attacks if attack.is_poisoning for node_id in attack.rounds_by_node
        }
