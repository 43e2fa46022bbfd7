"""Explains why a round cannot commit. The text is the `stall_reason` of the results."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import combinations

import networkx as nx

from swarm.ledger.validation import ChainValidator
from swarm.protocols.committee.monitoring.round_trace import RoundTrace
from swarm.protocols.committee.node import CommitteeNode
from swarm.protocols.plugin import MonitorContext, ProtocolEnvironment
from swarm.scenario.sections.faults import ChurnConfig

_MAX_LISTED_NODES = 12
_MAX_VALIDATOR_SENTENCES = 4
_MAX_CRASHES_PER_TRAINING = 16  # expected; e^-16, or one restart in 9 million, then completes


class StallDiagnosis:
    """Analyzes the round of `trace` in the current state of the nodes, the network and the faults."""

    def __init__(
        self,
        environment: ProtocolEnvironment,
        chain_validator: ChainValidator,
        nodes: Mapping[int, CommitteeNode],
        context: MonitorContext,
        trace: RoundTrace,
    ) -> None:
        self._scenario, self._training_us = environment.scenario, environment.training_us
        self._quorum, self._min_updates = chain_validator.quorum, chain_validator.genesis.min_updates
        self._committee = chain_validator.election.get_committee(trace.round)
        self._nodes, self._trace = nodes, trace
        self._network, self._faults = context.network, context.faults
        self._quorum_clause = f"it needs {self._quorum} of its {len(self._committee)} validators"

    def describe_stall(self) -> str:
        """Return the cause, followed by the states of the largest groups of validators."""
        validators_by_state = defaultdict(list)
        for node_id in sorted(self._committee):
            validators_by_state[self._describe_validator_state(node_id)].append(node_id)
        sentences = [
            f"Validator {self._format_names(node_ids)} was {state}."
            if len(node_ids) == 1
            else f"Validators {self._format_names(node_ids)} were {state}."
            for state, node_ids in sorted(validators_by_state.items(), key=lambda item: -len(item[1]))
        ]
        cause = self.find_stall_cause() or self._infer_likely_cause()
        headline = f"Round {self._trace.round} did not commit: {cause}."
        return " ".join([headline, *sentences[:_MAX_VALIDATOR_SENTENCES]])

    def find_stall_cause(self) -> str | None:
        """Return why the round can never commit, if the network and the faults prove that."""
        network = self._network
        if (remaining_count := len(set(self._committee) - self._faults.permanently_crashed)) < self._quorum:
            return f"{self._quorum_clause}, and has {remaining_count} left"
        if self._faults.cycles_us:
            return self._find_training_stall_cause()
        graph: nx.Graph[int] = nx.Graph()
        graph.add_nodes_from(node_id for node_id in self._committee if network.is_up(node_id))
        graph.add_edges_from(pair for pair in combinations(list(graph), 2) if network.is_reachable(*pair))
        component: set[int] = max(nx.connected_components(graph), key=len, default=set())
        if len(component) < self._quorum:
            return f"{self._quorum_clause}, and at most {len(component)} can reach each other"
        authors = {author for validator in component for author in self._trace.received_us.get(validator, ())}
        authors.update(
            node_id
            for node_id in self._nodes
            if any(network.is_reachable(node_id, validator) for validator in component)
        )
        if len(authors) < self._min_updates:
            return f"it needs {self._min_updates} updates, and can get only {len(authors)}"
        return None

    def _find_training_stall_cause(self) -> str | None:
        """Return the cause if churn lets fewer than `min_updates` nodes ever finish training."""
        crash_rates = dict.fromkeys(self._training_us, 0.0)
        for fault_index in self._faults.cycles_us:
            if isinstance(churn := self._scenario.faults[fault_index], ChurnConfig):
                for node_id in crash_rates.keys() & map(int, churn.nodes or crash_rates):
                    crash_rates[node_id] += 1 / churn.mean_up
        trainer_count = sum(
            node_id in self._trace.trained_us
            or rate * self._training_us[node_id] <= _MAX_CRASHES_PER_TRAINING
            for node_id, rate in crash_rates.items()
        )
        if trainer_count >= self._min_updates:
            return None
        return (
            f"it needs {self._min_updates} updates, and can get only {trainer_count}, as the other nodes' "
            f"training takes over {_MAX_CRASHES_PER_TRAINING} times their churn's mean_up"
        )

    def _infer_likely_cause(self) -> str:
        honest = [node_id for node_id in self._committee if not self._is_byzantine(node_id)]
        available_count = sum(map(self._network.is_up, honest))
        if len(honest) < len(self._committee) and available_count < self._quorum:
            return f"{self._quorum_clause}, and has {available_count} honest and up"
        if self._faults.cycles_us:
            return f"nodes or links never stayed up long enough in {self._faults.outage_count:,} outages"
        return f"no quorum backed a block by attempt {self._trace.attempt + 1}"

    def _describe_validator_state(self, node_id: int) -> str:
        node, round_number = self._nodes[node_id], self._trace.round
        if not self._network.is_up(node_id):
            return "down"
        if self._is_byzantine(node_id):
            return "hostile"
        if node.replica.round != round_number or not node.validator:
            return f"waiting for block {round_number - 1}"
        missing_inputs = [
            f"{input_name} from {self._format_names(sources)}"
            for input_name, sources in node.validator.find_missing_inputs().items()
            if sources
        ]
        return "waiting for " + (" and ".join(missing_inputs) or "an acceptable block")

    def _is_byzantine(self, node_id: int) -> bool:
        return self._scenario.get_protocol_attack(node_id, self._trace.round) is not None

    def _format_names(self, node_ids: Collection[int]) -> str:
        names = [self._scenario.topology.names[node_id] for node_id in node_ids]
        suffix = f" and {len(names) - _MAX_LISTED_NODES} more" if len(names) > _MAX_LISTED_NODES else ""
        return ", ".join(names[:_MAX_LISTED_NODES]) + suffix
