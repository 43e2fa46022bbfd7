"""The [[faults]] tables. A resolved fault refers to its nodes by ID."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag

from swarm.config.base import (
    CaseInsensitive,
    ConfigModel,
    NestedConfig,
    NodeRef,
    join_key_path,
    normalize_keys,
)
from swarm.config.errors import ScenarioError, UnusedKeyError, format_suggestion
from swarm.config.units import BitsPerSecond, Microseconds
from swarm.config.unused_keys import report_unused_key
from swarm.network import Topology
from swarm.scenario.node_references import resolve_node_ids

NodeRefs = Annotated[list[NodeRef], Field(min_length=1)]
MeanDuration = Annotated[Microseconds, Field(ge=1000)]


class FaultConfig(ConfigModel):
    kind: Annotated[str, CaseInsensitive]
    at: Microseconds | None = Field(None, description="The simulated start time. Default: 0 s.")
    round: int | None = Field(None, ge=1, description="Or the round with which it starts.")
    until: Microseconds | None = Field(None, description="The simulated end time. Default: never.")
    duration: Annotated[Microseconds, Field(gt=0)] | None = Field(None, description="Or its duration.")
    until_round: int | None = Field(None, ge=2, description="Or the round at whose start it ends.")

    def resolve_config(self, key_path: str, topology: Topology) -> Self:
        """Validate the fault against `topology`, and return a copy with node IDs in place of names."""
        raise NotImplementedError

    def validate_interval(self, key_path: str) -> None:
        for exclusive_keys in (("at", "round"), ("until", "duration", "until_round")):
            if len(set_keys := [key for key in exclusive_keys if getattr(self, key) is not None]) > 1:
                raise ScenarioError(key_path, f"has both {set_keys[0]} and {set_keys[1]}; keep one")
        if self.until is not None and self.until <= (self.at or 0):
            message = "must be later than `at`; raise it, or use duration"
            raise ScenarioError(join_key_path(key_path, "until"), message)
        if self.until_round and self.until_round <= (self.round or 1):
            raise ScenarioError(
                join_key_path(key_path, "until_round"), "must be later than `round`; raise it"
            )

    def _resolve_nodes(
        self, field_name: str, key_path: str, topology: Topology, members_only: bool = False
    ) -> Self:
        key = join_key_path(key_path, field_name)
        node_ids = resolve_node_ids(getattr(self, field_name), topology, key, members_only)
        return self.model_copy(update={field_name: list(node_ids)})


class CrashConfig(FaultConfig):
    """Nodes stop, and relay nothing. Their persistent state survives, but training in progress restarts."""

    nodes: NodeRefs | Annotated[Literal["aggregator"], CaseInsensitive] = Field(
        description='The nodes, or `"aggregator"` for the next node that reaches `phase` as aggregator.'
    )
    phase: Annotated[Literal["collect", "propose", "vote"], CaseInsensitive] | None = Field(
        None,
        description="As its attempt starts (default), just before it proposes, or just before it precommits.",
    )

    def resolve_config(self, key_path: str, topology: Topology) -> Self:
        if self.nodes == "aggregator" or (
            self.nodes == ["aggregator"] and "aggregator" not in topology.names
        ):
            return self.model_copy(update={"nodes": "aggregator", "phase": self.phase or "collect"})
        config = self.discard_unused_keys(key_path, 'unless nodes = "aggregator"', "phase")
        return config._resolve_nodes("nodes", key_path, topology)


class PartitionConfig(FaultConfig):
    """Nodes in different groups cannot reach each other."""

    groups: list[NodeRefs] = Field(
        min_length=1, description="Lists of nodes. The unlisted nodes form one more group."
    )

    def resolve_config(self, key_path: str, topology: Topology) -> Self:
        key = join_key_path(key_path, "groups")
        node_ids = resolve_node_ids(
            [reference for group in self.groups for reference in group], topology, key
        )
        if len(self.groups) == 1 and set(node_ids).issuperset(topology.members):
            raise ScenarioError(key, "puts every node in one group, which splits nothing; list two groups")
        groups = [list(resolve_node_ids(group, topology, key)) for group in self.groups]
        return self.model_copy(update={"groups": groups})


class LinkFaultConfig(FaultConfig):
    """One link is cut, degrades or flaps."""

    between: list[NodeRef] = Field(min_length=2, max_length=2, description="The link's two endpoints.")
    mode: Annotated[Literal["cut", "degrade", "flap"], CaseInsensitive] | None = Field(
        None, description="Default: inferred from the other keys."
    )
    latency: Microseconds | None = Field(None, description="The degraded latency.")
    bandwidth: BitsPerSecond | None = Field(None, description="The degraded bandwidth.")
    loss: float | None = Field(None, ge=0, lt=1, description="The degraded packet loss rate.")
    mean_up: MeanDuration | None = Field(
        None, description="A flapping link's mean uptime, exponentially distributed."
    )
    mean_down: MeanDuration | None = Field(None, description="Its mean downtime.")

    def resolve_config(self, key_path: str, topology: Topology) -> Self:
        config = self._resolve_nodes("between", key_path, topology)
        if not topology.has_link(*map(int, config.between)):
            message = f"no link joins {self.between}; name two neighbors"
            raise ScenarioError(join_key_path(key_path, "between"), message)
        is_degraded = any(value is not None for value in (self.latency, self.bandwidth, self.loss))
        mode = self.mode or (
            "flap" if self.mean_up or self.mean_down else "degrade" if is_degraded else "cut"
        )
        reason = f'when mode = "{mode}"'
        if mode != "degrade":
            config = config.discard_unused_keys(key_path, reason, "latency", "bandwidth", "loss")
        elif not is_degraded:
            raise ScenarioError(key_path, "degrades nothing; add latency, bandwidth or loss")
        if mode != "flap":
            config = config.discard_unused_keys(key_path, reason, "mean_up", "mean_down")
        elif not (self.mean_up and self.mean_down):
            raise ScenarioError(key_path, "a flapping link needs both mean_up and mean_down; add the other")
        return config.model_copy(update={"mode": mode})


class ChurnConfig(FaultConfig):
    """Nodes crash and recover repeatedly and independently. They are up at the start."""

    nodes: NodeRefs | None = Field(None, description="Default: every node that learns.")
    mean_up: MeanDuration = Field(description="A node's mean uptime, exponentially distributed.")
    mean_down: MeanDuration = Field(description="Its mean downtime.")

    def resolve_config(self, key_path: str, topology: Topology) -> Self:
        return self._resolve_nodes("nodes", key_path, topology) if self.nodes else self


class SlowdownConfig(FaultConfig):
    """Nodes train more slowly, training in progress included."""

    nodes: NodeRefs = Field(description="The nodes.")
    factor: float = Field(gt=1, le=1e6, description="The multiplier of the training time.")

    def resolve_config(self, key_path: str, topology: Topology) -> Self:
        return self._resolve_nodes("nodes", key_path, topology, members_only=True)


FAULTS: dict[str, type[FaultConfig]] = {
    "crash": CrashConfig,
    "partition": PartitionConfig,
    "link": LinkFaultConfig,
    "churn": ChurnConfig,
    "slow": SlowdownConfig,
}


def _get_kind(raw_config: object, key_path: str) -> str:
    kind = str(normalize_keys(raw_config, ["kind"], key_path).get("kind", "")).strip().lower()
    if kind not in FAULTS:
        message = f"unknown fault {kind!r}; {format_suggestion(kind, FAULTS)}"
        raise ScenarioError(join_key_path(key_path, "kind"), message)
    return kind


def _select_tag(raw_config: object) -> str | None:
    try:
        return _get_kind(raw_config, "")
    except ScenarioError:  # `resolve_faults` raises it, with the full key path
        return None


AnyFaultConfig = Annotated[
    Annotated[CrashConfig, Tag("crash")]
    | Annotated[PartitionConfig, Tag("partition")]
    | Annotated[LinkFaultConfig, Tag("link")]
    | Annotated[ChurnConfig, Tag("churn")]
    | Annotated[SlowdownConfig, Tag("slow")],
    Discriminator(_select_tag),
]


def resolve_faults(
    tables: Iterable[tuple[str, NestedConfig[AnyFaultConfig]]], topology: Topology, round_count: int
) -> tuple[FaultConfig, ...]:
    """Return the faults that start within `round_count` rounds, and report the others."""
    faults: list[FaultConfig] = []
    for key_path, table in tables:
        _get_kind(table.raw_config, key_path)
        fault = table.get_value(key_path)
        fault.validate_interval(key_path)
        if (fault.round or 1) <= round_count:
            faults.append(fault.resolve_config(key_path, topology))
        else:
            message = f"starts after the last round, {round_count}; change its round or raise rounds"
            report_unused_key(UnusedKeyError(key_path, message))
    return tuple(faults)
