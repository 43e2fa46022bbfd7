"""The committee protocol's implementation of `ProtocolPlugin`."""

from collections.abc import Mapping
from functools import partial

from swarm.ledger.keys import SigningKey
from swarm.ledger.records import FORMAT_VERSION, Genesis, Member
from swarm.ledger.validation import ChainValidator
from swarm.protocols.committee.config import ProtocolConfig
from swarm.protocols.committee.messages import get_message_size
from swarm.protocols.committee.monitoring.monitor import CommitteeMonitor
from swarm.protocols.committee.node import HONEST_BEHAVIOR, Behavior, CommitteeNode
from swarm.protocols.committee.planning.planner import RoundPlanner
from swarm.protocols.committee.planning.risk import MIN_NOTABLE_PROBABILITY, compute_committee_risks
from swarm.protocols.committee.planning.timeouts import estimate_proposal_bytes
from swarm.protocols.plugin import MonitorContext, ProtocolEnvironment, ReceiverRole, StallLimits


class CommitteeProtocol:
    get_message_size = staticmethod(get_message_size)

    def __init__(self, environment: ProtocolEnvironment) -> None:
        self._environment, self._scenario = environment, environment.scenario
        topology = self._scenario.topology
        self.keys = {node_id: SigningKey(self._scenario.seed, node_id) for node_id in topology.members}
        self.genesis = self._create_genesis()
        self.chain_validator = ChainValidator(self.genesis)
        self.quorum = self.chain_validator.quorum
        self._planner = RoundPlanner(environment, self.chain_validator.election)
        self.get_plan = self._planner.get_plan
        self.config = ProtocolConfig(self.chain_validator, self.get_plan, topology.get_peers)
        self.recomputes = self.config.recomputes
        self._byzantine_nodes = self._scenario.byzantine_nodes

    @property
    def stall_limits(self) -> StallLimits:
        max_faulty = self.genesis.validators - self.quorum
        return StallLimits(
            attempts_per_round=max_faulty + 2,
            max_message_bytes=estimate_proposal_bytes(self._scenario),
            message_delay_us=self.get_plan(1).timeouts.message_us,
        )

    def create_node(self, node_id: int) -> CommitteeNode:
        arguments = self.keys[node_id], self.config, self._environment.initial_checkpoint
        if node_id in self._byzantine_nodes:
            return CommitteeNode(*arguments, partial(self._get_behavior, node_id))
        return CommitteeNode(*arguments)

    def create_monitor(self, nodes: Mapping[int, CommitteeNode], context: MonitorContext) -> CommitteeMonitor:
        return CommitteeMonitor(self._environment, self.chain_validator, nodes, context)

    def get_attempt_duration_us(self, round_number: int) -> int:
        return self._planner.get_attempt_duration_us(round_number)

    def get_update_receivers(self, round_number: int) -> tuple[int, ...]:
        return self.chain_validator.election.get_committee(round_number)

    def get_receiver_role(self, node_id: int, round_number: int) -> ReceiverRole:
        # With verify = "signatures", a node receives updates only while it is the aggregator.
        first_aggregator = self.chain_validator.election.get_aggregator(round_number, 0)
        return "validator" if self.recomputes and node_id != first_aggregator else "aggregator"

    def describe_risks(self, only_notable: bool = False) -> list[str]:
        """Return a sentence for each group of faulty nodes that can make up a third of a committee.

        `only_notable` omits the risks that are too improbable for a warning before a run.
        """
        risks = compute_committee_risks(self._scenario, self.chain_validator)
        return [
            str(risk) for risk in risks if not only_notable or risk.run_probability >= MIN_NOTABLE_PROBABILITY
        ]

    def _get_behavior(self, node_id: int, round_number: int) -> Behavior:
        attack = self._scenario.get_protocol_attack(node_id, round_number)
        return Behavior(attack.plugin.instance, attack.rounds_by_node.keys()) if attack else HONEST_BEHAVIOR

    def _create_genesis(self) -> Genesis:
        scenario, protocol = self._scenario, self._scenario.protocol
        return Genesis(
            format=FORMAT_VERSION,
            seed=scenario.seed,
            rounds=scenario.rounds,
            members=tuple(
                Member(key.node_id, key.public_key, weight)
                for key, weight in zip(self.keys.values(), protocol.election_weights, strict=True)
            ),
            validators=protocol.config.validators,
            election="round_robin" if protocol.is_round_robin else "weighted",
            verify=protocol.config.verify,
            min_updates=protocol.config.min_updates,
            defenses=tuple(defense.plugin.name for defense in scenario.defenses),
            model=self._environment.initial_checkpoint.model,
            state=self._environment.initial_checkpoint.state,
        )
