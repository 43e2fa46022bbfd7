"""Byte counts by node and by link direction. Sent bytes include retransmissions; received bytes do not."""

from collections import Counter
from itertools import pairwise

from swarm.network.io.graph_spec import NodePair


class TrafficCounters:
    def __init__(self, node_count: int) -> None:
        self.sent_bytes = [0] * node_count
        self.received_bytes = [0] * node_count
        self.link_bytes: Counter[NodePair] = Counter()

    def add_bytes(self, path: tuple[int, ...], sent_bytes: int, received_bytes: int) -> None:
        self.sent_bytes[path[0]] += sent_bytes
        self.received_bytes[path[-1]] += received_bytes
        if sent_bytes:
            for hop in pairwise(path):
                self.link_bytes[hop] += sent_bytes
