"""The [trace] table: samples that a node trains on only in some rounds, and whose entropy is recorded."""

from typing import Annotated, Self

from pydantic import Field

from swarm.config.base import ConfigModel, NodeRef
from swarm.config.errors import ScenarioError
from swarm.network import Topology
from swarm.scenario.node_references import resolve_node_ids


class TraceConfig(ConfigModel):
    node: NodeRef = Field(description="The node that owns the samples, by number or name.")
    rounds: list[Annotated[int, Field(ge=1)]] = Field(description="The rounds in which it trains on them.")
    samples: int = Field(
        100, ge=1, description="The number of traced samples. As many are never trained on, as a control."
    )

    def resolve_config(self, topology: Topology, round_count: int) -> Self:
        """Validate against the run, and return a copy in which `node` is a node ID."""
        (node_id,) = resolve_node_ids([self.node], topology, "trace.node", members_only=True)
        if (last_round := max(self.rounds, default=0)) > round_count:
            message = f"{last_round} is after the last round, {round_count}; remove it"
            raise ScenarioError("trace.rounds", message)
        return self.model_copy(update={"node": node_id})
