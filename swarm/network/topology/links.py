"""The links of the fault-free network: stored explicitly, or computed on demand for a complete graph."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from swarm.network.distributions import Distribution
from swarm.network.io.graph_spec import NodePair, Properties, sort_pair


class Link(NamedTuple):
    """A symmetric, full-duplex link: each direction has all of `bandwidth_bps`."""

    latency_us: int
    bandwidth_bps: int
    loss: float
    jitter_us: int


def compute_worst_link(links: Iterable[Link]) -> Link:
    """Return a link that has the worst value of each property among `links`."""
    latencies_us, bandwidths_bps, losses, jitters_us = zip(*links, strict=True)
    return Link(max(latencies_us), min(bandwidths_bps), max(losses), max(jitters_us))


@dataclass(frozen=True)
class LinkDefaults:
    """The properties of a link that has no explicit ones. Samples depend only on `seed` and the endpoints."""

    latency: Distribution
    bandwidth: Distribution
    loss: float
    jitter_us: int
    seed: int

    def create_quantile_link(self, latency_quantile: float, bandwidth_quantile: float) -> Link:
        latency_us = self.latency.compute_quantile(latency_quantile)
        bandwidth_bps = self.bandwidth.compute_quantile(bandwidth_quantile)
        return Link(round(latency_us), max(1, round(bandwidth_bps)), self.loss, self.jitter_us)

    @cached_property
    def _constant_link(self) -> Link | None:
        return None if self.latency.is_random or self.bandwidth.is_random else self.create_quantile_link(0, 0)

    def sample_link(self, endpoints: NodePair, overrides: Properties | None = None) -> Link:
        link = self._constant_link
        if link is None:
            digest = hashlib.blake2b(b"%d/%d/%d" % (self.seed, *endpoints), digest_size=8).digest()
            link = self.create_quantile_link(
                int.from_bytes(digest[:4]) / 2**32, int.from_bytes(digest[4:]) / 2**32
            )
        return link._replace(**overrides) if overrides else link


class ExplicitLinkTable:
    """Stores every link."""

    def __init__(self, node_count: int, defaults: LinkDefaults, links: dict[NodePair, Properties]) -> None:
        self.node_count = node_count
        self.links = {
            endpoints: defaults.sample_link(endpoints, links[endpoints]) for endpoints in sorted(links)
        }
        self.worst_link = compute_worst_link(self.links.values() or [defaults.create_quantile_link(1, 0)])

    def get_link(self, node_a: int, node_b: int) -> Link | None:
        return self.links.get(sort_pair(node_a, node_b))

    def iter_endpoints(self) -> Iterator[NodePair]:
        return iter(self.links)


class CompleteLinkTable:
    """Links every pair of nodes, and stores only the links that override a default."""

    def __init__(
        self, node_count: int, defaults: LinkDefaults, overrides: dict[NodePair, Properties]
    ) -> None:
        self.node_count, self.defaults = node_count, defaults
        self.overrides = {
            endpoints: defaults.sample_link(endpoints, overrides[endpoints])
            for endpoints in sorted(overrides)
        }
        self.worst_link = compute_worst_link([defaults.create_quantile_link(1, 0), *self.overrides.values()])

    def get_link(self, node_a: int, node_b: int) -> Link | None:
        endpoints = sort_pair(node_a, node_b)
        if not 0 <= endpoints[0] < endpoints[1] < self.node_count:
            return None
        return self.overrides.get(endpoints) or self.defaults.sample_link(endpoints)

    def iter_endpoints(self) -> Iterator[NodePair]:
        return combinations(range(self.node_count), 2)


LinkTable = ExplicitLinkTable | CompleteLinkTable
