"""The [protocol] table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from swarm.config.base import CaseInsensitive, PluginConfigModel
from swarm.config.errors import ScenarioError
from swarm.config.plugins import Plugin
from swarm.config.units import Microseconds
from swarm.network import Topology
from swarm.scenario.sections.elections import ELECTIONS, compute_election_weights, get_election_traits

_DEFAULT_VALIDATOR_COUNT = 31


class ProtocolSectionConfig(PluginConfigModel):
    election: Any = Field("random", description="A built-in rule, or a function that returns node weights.")
    validators: int = Field(
        0, ge=1, le=1000, description="The committee size. Default: 31, or all eligible nodes if fewer."
    )
    verify: Annotated[Literal["recompute", "signatures"], CaseInsensitive] = Field(
        "recompute", description="Whether validators recompute the defense or trust the aggregator."
    )
    min_updates: int = Field(
        0,
        ge=1,
        description="The minimum number of updates in a block. Default: a majority of the trainers, or the "
        "defenses' minimum if that is higher.",
    )
    grace: Microseconds | None = Field(
        None, description="How long to wait for more updates after `min_updates` arrive. Default: derived."
    )
    attempt_timeout: Annotated[Microseconds, Field(gt=0)] | None = Field(
        None, description="How long validators wait for an aggregator's block. Default: derived."
    )


@dataclass(frozen=True)
class ResolvedProtocol:
    config: ProtocolSectionConfig
    election: Plugin
    election_weights: tuple[int, ...]
    """One weight for each member, in order of node ID."""

    @property
    def is_round_robin(self) -> bool:
        return get_election_traits(self.election).is_round_robin

    @classmethod
    def from_config(
        cls,
        config: ProtocolSectionConfig,
        directory: Path,
        topology: Topology,
        trainer_count: int,
        defense_min_updates: int,
    ) -> Self:
        election = ELECTIONS.resolve_from_config(config, "election", "protocol", directory)
        weights = compute_election_weights(election, topology)
        eligible_count = sum(map(bool, weights))
        if config.validators > eligible_count:
            message = f"cannot be {config.validators}: only {eligible_count} nodes can be elected; lower it"
            raise ScenarioError("protocol.validators", message)
        if config.min_updates > trainer_count:
            message = f"cannot be {config.min_updates}: only {trainer_count} nodes train in a round; lower it"
            raise ScenarioError("protocol.min_updates", message)
        if 0 < config.min_updates < defense_min_updates:
            message = f"cannot be {config.min_updates}: the defenses need {defense_min_updates} updates"
            raise ScenarioError("protocol.min_updates", f"{message}; raise it, or give them unchecked = true")
        if config.grace and config.attempt_timeout and config.attempt_timeout <= config.grace:
            raise ScenarioError("protocol.attempt_timeout", "must be longer than protocol.grace; raise it")
        resolved_values = {
            "validators": config.validators or min(_DEFAULT_VALIDATOR_COUNT, eligible_count),
            "min_updates": config.min_updates or max(trainer_count // 2 + 1, defense_min_updates),
        }
        return cls(config.model_copy(update=resolved_values), election, weights)

    def to_dict(self) -> dict[str, Any]:
        return (
            {"election": self.election.reference}
            | self.election.serialized_parameters
            | self.config.to_dict("election")
        )
