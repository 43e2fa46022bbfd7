"""The objects that are fixed before a run starts. Creating them is the last validation step of a scenario."""

from swarm.learning.backends.base import Backend
from swarm.learning.backends.timing import TimingBackend
from swarm.ledger.records import NO_MODEL_HASH
from swarm.protocols.plugin import ProtocolEnvironment
from swarm.protocols.registry import create_protocol
from swarm.scenario import Scenario
from swarm.simulation.client_sampler import ClientSampler
lazy from swarm.learning.backends.cache import ResultCache
lazy from swarm.learning.backends.torch_backend import TorchBackend
lazy from swarm.learning.setup import create_training_context


class SimulationSetup:
    def __init__(self, scenario: Scenario, workers: int | None = None, cache: bool = True) -> None:
        """`workers` is the number of training processes (None: automatic); `cache` enables the disk cache."""
        topology = scenario.topology
        self.scenario = scenario
        self.sampler = ClientSampler(scenario)
        self.backend = _create_backend(scenario, self.sampler, workers, cache)
        self.sample_counts = {node_id: self.backend.get_sample_count(node_id) for node_id in topology.members}
        self.training_us = {
            node_id: scenario.training.compute_duration_us(sample_count, topology.speeds[node_id])
            for node_id, sample_count in self.sample_counts.items()
        }
        self.protocol = create_protocol(
            ProtocolEnvironment(
                scenario, self.backend.initial_checkpoint, self.sampler, self.sample_counts, self.training_us
            )
        )


def _create_backend(scenario: Scenario, sampler: ClientSampler, workers: int | None, cache: bool) -> Backend:
    if not (scenario.data and scenario.model.builder):
        return TimingBackend(scenario.model.config.size or 0, NO_MODEL_HASH)
    context = create_training_context(scenario, scenario.data, scenario.model.builder)
    result_cache = ResultCache.from_environment() if cache else None
    return TorchBackend(scenario, context, sampler.get_trainers, workers, result_cache)
