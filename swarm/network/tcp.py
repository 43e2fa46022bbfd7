"""The delay and throughput of a TCP-like stream on a path.

Every result is monotonic in each property of the path, so a worst-case path bounds all others.
"""

import math
from typing import NamedTuple

from swarm.config.units import SECOND_US

SEGMENT_BYTES = 1460
MIN_RETRANSMISSION_TIMEOUT_US = 200_000
MAX_RETRANSMISSIONS = 15
_MIN_PROBABILITY = 1e-6


class Channel(NamedTuple):
    """The end-to-end properties of a path."""

    latency_us: int
    bandwidth_bps: float
    """The minimum over the links, the source's upload limit and the target's download limit."""
    delivery_probability: float
    """The probability that no link drops a packet."""
    jitter_us: int

    @property
    def efficiency(self) -> float:
        """The fraction of sent bytes that are not retransmissions."""
        return max(self.delivery_probability, _MIN_PROBABILITY)

    @property
    def max_rate_bps(self) -> float:
        """The rate of a flow without contention, limited by the Mathis formula MSS / RTT * sqrt(3 / 2p)."""
        if self.delivery_probability == 1 or self.latency_us == 0:
            return self.bandwidth_bps
        segment_per_round_trip_bps = 8 * SEGMENT_BYTES * SECOND_US / (2 * self.latency_us)
        loss = 1 - self.delivery_probability
        return min(self.bandwidth_bps, segment_per_round_trip_bps * math.sqrt(1.5 / loss))

    def compute_message_delay_us(self, size_bytes: int) -> int:
        """Return the propagation and serialization delay, without jitter or retransmissions."""
        return self.latency_us + math.ceil(8 * SECOND_US * size_bytes / self.bandwidth_bps)

    def compute_retransmission_delay_us(self, size_bytes: int, quantile: float) -> int:
        """Return the `quantile` of the maximum retransmission delay over the segments of a message."""
        loss, segment_count = 1 - self.delivery_probability, math.ceil(size_bytes / SEGMENT_BYTES)
        retransmission_count, failure_probability = 0, loss
        while failure_probability > _MIN_PROBABILITY and retransmission_count < MAX_RETRANSMISSIONS:
            if quantile < (1 - failure_probability) ** segment_count:
                break
            retransmission_count, failure_probability = retransmission_count + 1, failure_probability * loss
        return retransmission_count * (2 * self.latency_us + MIN_RETRANSMISSION_TIMEOUT_US)

    def compute_max_transfer_us(self, size_bytes: int, min_share_bps: float) -> float:
        """Return the maximum duration of a flow whose fair share is always at least `min_share_bps`."""
        sending_us = 8 * SECOND_US * size_bytes / (min(min_share_bps, self.max_rate_bps) * self.efficiency)
        return sending_us + self.latency_us + self.jitter_us
