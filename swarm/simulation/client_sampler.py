"""Selects each round's trainers."""

from functools import lru_cache

from swarm.scenario import Scenario
from swarm.scenario.sections.attacks import get_forced_trainers
from swarm.seeding import create_rng


class ClientSampler:
    """Implements `TrainerSampler` with a seeded permutation of the members for each round."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self.get_trainers = lru_cache(maxsize=64)(self._sample_trainers)
        self.get_reserves = lru_cache(maxsize=4)(self._list_reserves)

    def _sample_trainers(self, round_number: int) -> tuple[int, ...]:
        """Forced attackers replace the last sampled nodes. The result is sorted, which hides them."""
        forced = set(get_forced_trainers(self._scenario.attacks, round_number))
        trainer_count = self._scenario.training.trainers_per_round
        candidates = self._shuffle_members(round_number)[:trainer_count]
        sampled = [node_id for node_id in candidates if node_id not in forced]
        return tuple(sorted([*sampled[: trainer_count - len(forced)], *forced]))

    def _list_reserves(self, round_number: int) -> list[int]:
        trainers = set(self.get_trainers(round_number))
        return [node_id for node_id in self._shuffle_members(round_number) if node_id not in trainers]

    def _shuffle_members(self, round_number: int) -> list[int]:
        rng = create_rng(self._scenario.seed, "trainers", round_number)
        return list(rng.permutation(self._scenario.topology.members).tolist())
