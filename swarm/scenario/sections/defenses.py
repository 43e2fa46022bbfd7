"""The [[defenses]] tables: the steps of the defense pipeline, in order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from swarm.config.base import NestedConfig, PluginConfigModel
from swarm.config.errors import ScenarioError, UnusedKeyError
from swarm.config.plugins import Plugin, PluginRegistry
from swarm.config.unused_keys import report_unused_key
lazy from swarm.defenses import BUILTINS, pipeline

if TYPE_CHECKING:  # a dataclass would resolve a lazy import, which loads torch
    from swarm.defenses.pipeline import Step


class UnmetPreconditionError(ScenarioError):
    """A defense cannot give its guarantee under these settings. A sweep skips such a point."""


class InactiveDefenseError(UnmetPreconditionError, UnusedKeyError):
    """A defense cannot act before the run ends."""


class DefenseConfig(PluginConfigModel):
    kind: Any = Field(description="A built-in, or a function of the round's updates.")
    unchecked: bool = Field(False, description="Run it even if its precondition fails.")
    from_round: int = Field(1, ge=1, description="Before this round it is inactive and keeps no state.")


@dataclass(frozen=True)
class ResolvedDefense:
    key: str
    plugin: Plugin
    config: DefenseConfig
    step: Step

    @property
    def assumed_attackers(self) -> int | None:
        """None if the step has no such parameter."""
        attacker_count = self.plugin.parameters.get("assumed_attackers")
        return attacker_count if isinstance(attacker_count, int) else None

    def to_dict(self) -> dict[str, Any]:
        return (
            {"kind": self.plugin.reference} | self.plugin.serialized_parameters | self.config.to_dict("kind")
        )


def create_defense_registry() -> PluginRegistry:
    """Return the registry of defenses. It is not a constant, since building it imports torch."""
    references = {name: f"{function.__module__}:{name}" for name, function in BUILTINS.items()}
    return PluginRegistry("defense", references)


def resolve_defenses(
    tables: Iterable[tuple[str, NestedConfig[DefenseConfig]]], directory: Path, round_count: int
) -> tuple[ResolvedDefense, ...]:
    """Return the defenses that can act within `round_count` rounds, and report the others."""
    defenses = [
        _resolve_defense(table.get_value(key_path), key_path, directory) for key_path, table in tables
    ]
    for defense in defenses[:-1]:
        if defense.step.aggregates:
            message = f"{defense.plugin.name} aggregates, so nothing can follow it; list it last"
            raise ScenarioError(defense.key, message)
    active_defenses = []
    for defense in defenses:
        if defense.step.first_active_round <= round_count:
            active_defenses.append(defense)
        else:
            report_unused_key(_create_inactive_error(defense, round_count))
    return tuple(active_defenses)


def compute_min_updates(defenses: Sequence[ResolvedDefense], trainer_count: int) -> int:
    """Return the minimum number of updates that satisfies every defense. It must fit in `trainer_count`."""
    if not defenses:
        return 1
    min_updates = pipeline.compute_min_updates([defense.step for defense in defenses])
    if min_updates > trainer_count:
        names = " then ".join(defense.plugin.name for defense in defenses)
        raise UnmetPreconditionError(
            max(defenses, key=lambda defense: defense.step.min_updates).key,
            f"{names} needs {min_updates} updates, and {trainer_count} nodes train in a round; lower "
            "assumed_attackers, raise training.trainers_per_round, or add unchecked = true",
        )
    return min_updates


def _resolve_defense(config: DefenseConfig, key_path: str, directory: Path) -> ResolvedDefense:
    plugin = create_defense_registry().resolve_from_config(config, "kind", key_path, directory)
    plugin = plugin.discard_unused_parameters(key_path, _create_step(plugin, config).unused_parameters)
    return ResolvedDefense(key_path, plugin, config, _create_step(plugin, config))


def _create_step(plugin: Plugin, config: DefenseConfig) -> Step:
    step = pipeline.Step.from_traits(plugin.name, plugin, plugin.target, plugin.parameters, config.unchecked)
    return replace(step, from_round=config.from_round)


def _create_inactive_error(defense: ResolvedDefense, round_count: int) -> InactiveDefenseError:
    delays = {name: defense.plugin.parameters[name] for name in defense.step.delay_parameters}
    delays["from_round"] = defense.config.from_round
    assignments = [f"{name} = {value}" for name, value in delays.items() if value != 1]
    hint = f"lower {' or '.join(assignments)}" if assignments else "remove it"
    return InactiveDefenseError(
        defense.key,
        f"{defense.plugin.name} cannot act before round {defense.step.first_active_round}, and the run has "
        f"rounds = {round_count}, so it would have no effect; raise rounds, or {hint}",
    )
