from pathlib import Path

import pytest
import simpy

from swarm.network import Network, NetworkConfig, build_topology


class NetworkHarness:
    """Runs a network, and records the completion time of each transfer by name."""

    def __init__(self, topology, seed):
        self.topology, self.env = topology, simpy.Environment()
        self.network = Network(self.env, topology, seed)
        self.arrival_times_us, self.failure_times_us, self.transfers = {}, {}, {}

    def schedule_callback(self, time_us, callback):
        self.env.timeout(time_us - self.env.now).callbacks.append(lambda _: callback())

    def schedule_transfer(self, name, source, target, size_bytes, start_us=0):
        def record_completion(is_delivered):
            assert name not in self.arrival_times_us | self.failure_times_us
            (self.arrival_times_us if is_delivered else self.failure_times_us)[name] = self.env.now

        def start_transfer():
            self.transfers[name] = self.network.start_transfer(source, target, size_bytes, record_completion)

        self.schedule_callback(start_us, start_transfer)

    def run_until_idle(self):
        """Process all events, and return the arrival times."""
        self.env.run()
        return self.arrival_times_us

    def measure_delay_us(self, source, target, size_bytes=0):
        """Send a message now and return its delay, or None if it is dropped."""
        start_us, delays_us = self.env.now, []
        self.network.send_message(
            source, [target], size_bytes, lambda _: delays_us.append(self.env.now - start_us)
        )
        self.env.run()
        return delays_us[0] if delays_us else None


@pytest.fixture(scope="session")
def create_topology():
    return lambda seed=1, **config: build_topology(NetworkConfig.from_dict(config, Path.cwd()), seed)


@pytest.fixture(scope="session")
def create_harness(create_topology):
    return lambda seed=1, **config: NetworkHarness(create_topology(seed, **config), seed)


@pytest.fixture
def load_topology(create_topology, tmp_path):
    def write_and_load(content, filename="network.csv", **config):
        (tmp_path / filename).write_bytes(content if isinstance(content, bytes) else content.encode())
        return create_topology(topology=str(tmp_path / filename), **config)

    return write_and_load
