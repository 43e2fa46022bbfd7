"""Tracks what each membership inference attacker observes: only what it computed or received."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from swarm.learning.backends.base import Observations, ObservedUpdate
from swarm.protocols.base import TrainRequest
from swarm.protocols.payloads import Checkpoint, Payload, Update
from swarm.scenario.sections.membership import ResolvedMembershipAttack
from swarm.simulation.setup import SimulationSetup


@dataclass(frozen=True)
class _UpdateOrigin:
    author: int
    round: int
    parent: Checkpoint


class ExposureTracker:
    def __init__(self, setup: SimulationSetup) -> None:
        initial_checkpoint = setup.backend.initial_checkpoint
        self.training_counts: Counter[int] = Counter()
        """The completed trainings of the whole run, by node."""
        self._attacks = setup.scenario.membership_attacks
        self._get_receiver_role = setup.protocol.get_receiver_role
        self._observations: dict[int, dict[str, Observations]] = {}  # by attacker, and then by attack name
        for attack in self._attacks:
            for node_id in attack.nodes:
                self._observations.setdefault(node_id, {})[attack.name] = Observations(initial_checkpoint)
        self._origins: WeakKeyDictionary[Update, _UpdateOrigin] = WeakKeyDictionary()
        self._commit_rounds = {initial_checkpoint.digest: 0}
        self._uncommitted_model_holders: defaultdict[str, set[int]] = defaultdict(set)  # by digest
        self._model_digests = {node_id: {initial_checkpoint.digest} for node_id in self._observations}

    def get_observations(self, attack: ResolvedMembershipAttack) -> dict[int, Observations]:
        """Return each attacker's observations, without the updates whose parent model it never had."""
        observations_by_node = {}
        for node_id in attack.nodes:
            observations, digests = self._observations[node_id][attack.name], self._model_digests[node_id]
            usable_updates = {
                author: observed
                for author, observed in observations.updates.items()
                if observed.parent.digest in digests
            }
            observations_by_node[node_id] = replace(observations, updates=usable_updates)
        return observations_by_node

    def on_training_end(self, node_id: int, request: TrainRequest, update: Update) -> None:
        self.training_counts[node_id] += 1
        if self._observations:
            self._origins[update] = _UpdateOrigin(node_id, request.round, request.parent)
        for attack, observations in self._iter_active_attacks(node_id, request.round):
            observations.own_update = ObservedUpdate(request.round, request.parent, update)
            observations.training_count += 1
            if attack.reads_updates and node_id in attack.victims:
                observations.updates[node_id] = observations.own_update

    def on_payload(self, node_id: int, payload: Payload) -> None:
        """Record that the node has received or computed `payload`."""
        if node_id not in self._observations:
            return
        if isinstance(payload, Update):
            self._record_update(node_id, payload, self._origins[payload])
            return
        self._model_digests[node_id].add(payload.digest)
        if payload.digest in self._commit_rounds:
            self._record_model(node_id, payload)
        else:
            self._uncommitted_model_holders[payload.digest].add(node_id)

    def on_commit(self, round_number: int, checkpoint: Checkpoint) -> None:
        if self._observations:
            self._commit_rounds.setdefault(checkpoint.digest, round_number)
            for node_id in self._uncommitted_model_holders[checkpoint.digest]:
                self._record_model(node_id, checkpoint)
            self._uncommitted_model_holders.clear()

    def _record_model(self, node_id: int, checkpoint: Checkpoint) -> None:
        round_number = self._commit_rounds[checkpoint.digest]
        for _, observations in self._iter_active_attacks(node_id, round_number):
            if round_number > observations.model_round:
                observations.model, observations.model_round = checkpoint, round_number

    def _record_update(self, node_id: int, update: Update, origin: _UpdateOrigin) -> None:
        role = self._get_receiver_role(node_id, origin.round)
        for attack, observations in self._iter_active_attacks(node_id, origin.round):
            is_targeted = attack.reads_updates and origin.author in attack.victims
            previous = observations.updates.get(origin.author)
            is_newer = not previous or previous.round_number < origin.round
            if is_targeted and is_newer and attack.config.seen_as in (None, role):
                observations.updates[origin.author] = ObservedUpdate(origin.round, origin.parent, update)

    def _iter_active_attacks(
        self, node_id: int, round_number: int
    ) -> Iterator[tuple[ResolvedMembershipAttack, Observations]]:
        """Yield the node's attacks whose `at_round` is not before `round_number`, with their observations."""
        observations_by_name = self._observations.get(node_id, {})
        for attack in self._attacks:
            if attack.name in observations_by_name and round_number <= attack.at_round:
                yield attack, observations_by_name[attack.name]
