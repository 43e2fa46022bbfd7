"""Election rules. Each gives every node a weight: its relative probability of joining a committee."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from swarm.config.errors import ScenarioError
from swarm.config.plugins import Plugin, PluginRegistry
from swarm.network import Topology

ELECTIONS = PluginRegistry(
    "election rule", {name: f"{__name__}:{name}" for name in ("random", "round_robin", "well_connected")}
)
_MAX_INTEGER_WEIGHT = 1_000_000
_TRAITS_ATTRIBUTE = "election_traits"

ElectionRule = Callable[[Topology], Sequence[float]]


@dataclass(frozen=True)
class ElectionTraits:
    is_round_robin: bool = False
    """Whether committees rotate in order of node ID. Otherwise they are sampled by weight."""

    def __call__(self, rule: ElectionRule) -> ElectionRule:
        """Attach these traits to `rule`, as a decorator."""
        setattr(rule, _TRAITS_ATTRIBUTE, self)
        return rule


def random(topology: Topology) -> Sequence[float]:
    """Members are sampled uniformly."""
    return [1] * topology.node_count


@ElectionTraits(is_round_robin=True)
def round_robin(topology: Topology) -> Sequence[float]:
    """The committee rotates through the members in order of node number, by one each round."""
    return random(topology)


def well_connected(topology: Topology) -> Sequence[float]:
    """Members with more and better links are more likely to be elected."""
    return topology.compute_connectivity_scores()


def get_election_traits(rule: Plugin) -> ElectionTraits:
    return getattr(rule.target, _TRAITS_ATTRIBUTE, ElectionTraits())


def compute_election_weights(rule: Plugin, topology: Topology) -> tuple[int, ...]:
    """Return the members' weights under `rule`, as the integers that the genesis block stores."""
    member_ids = set(topology.members)
    try:
        output = rule(topology)
        weights = [float(output[node_id]) for node_id in topology.members]
        weights_by_node = dict(output.items() if isinstance(output, Mapping) else enumerate(output))
        ineligible_ids = [
            node_id
            for node_id, weight in weights_by_node.items()
            if node_id not in member_ids and float(weight)
        ]
    except Exception as error:
        message = f"{rule.name} failed ({type(error).__name__}: {error}); return one number for each node"
        raise ScenarioError("protocol.election", message) from error
    if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        message = f"{rule.name} must give finite weights, none negative, not all 0"
        raise ScenarioError("protocol.election", message)
    # Uniform weights, as `random` returns, express no preference for a router.
    if (
        ineligible_ids
        and not rule.is_builtin
        and (len(set(weights_by_node.values())) > 1 or len(weights_by_node) > topology.node_count)
    ):
        raise _create_ineligible_error(
            rule, topology, ineligible_ids[-1], weights_by_node[ineligible_ids[-1]]
        )
    max_weight = max(weights)
    integer_weights = [math.ceil(weight / max_weight * _MAX_INTEGER_WEIGHT) for weight in weights]
    divisor = math.gcd(*integer_weights)
    return tuple(weight // divisor for weight in integer_weights)


def _create_ineligible_error(rule: Plugin, topology: Topology, node_id: int, weight: float) -> ScenarioError:
    if node_id in range(topology.node_count):
        detail = f"the router {topology.names[node_id]!r}, which cannot be elected; give routers 0"
    else:
        last_id = topology.node_count - 1
        detail = f"node {node_id!r}, and nodes count from 0 to {last_id}; return one number for each"
    return ScenarioError("protocol.election", f"{rule.name} gives a weight of {weight} to {detail}")
