"""Builds the rows of a run's CSV tables. `swarm.scenario.metric_specs` specifies their columns."""

import heapq
from collections import Counter
from collections.abc import Iterable
from typing import Any

from swarm.config.units import SECOND_US
from swarm.learning.backends.base import Metrics
from swarm.protocols.committee.monitoring.reports import CommitReport
from swarm.protocols.reports import UpdateReport
from swarm.simulation.events import NodeReport

_LISTED_STATUSES = ("accepted", "rejected", "refused", "late", "absent", "censored")
_NODE_COUNT_COLUMNS = ("called", *_LISTED_STATUSES, "validated", "aggregated", "waited_for")
_BUSIEST_LINK_COUNT = 3


def to_seconds(time_us: int | None) -> float | None:
    return None if time_us is None else time_us / SECOND_US


def list_busiest_links(report: CommitReport, max_count: int) -> list[tuple[int, int, int]]:
    """Return (source, target, bytes) for the `max_count` links with the most traffic, in descending order."""
    links = ((source, target, round(load)) for (source, target), load in report.link_bytes.items())
    return heapq.nsmallest(max_count, links, key=lambda link: (-link[2], link))


def build_round_row(report: CommitReport, metrics: Metrics) -> dict[str, Any]:
    block, busiest_links = report.entry.block, list_busiest_links(report, _BUSIEST_LINK_COUNT)
    return {
        "round": block.round,
        "aggregator": block.aggregator,
        "attempts": report.entry.certificate.attempt + 1,
        "committed_at_seconds": to_seconds(report.committed_us),
        **vars(metrics),
        "defense_active": any(step["acted"] for step in report.defenses),
        **{
            status: _join_items(update.node for update in report.updates if update.status == status)
            for status in _LISTED_STATUSES
        },
        "skipped": block.skipped,
        "tampered": report.tampered,
        "round_seconds": to_seconds(report.committed_us - report.started_us),
        **{f"{phase}_seconds": to_seconds(time_us) for phase, time_us in report.phases_us.items()},
        "waited_for": report.waited_for,
        "busiest_links": _join_items(f"{source}>{target}:{load}" for source, target, load in busiest_links),
        "messages": report.messages,
        "wall_seconds": round(report.wall_seconds, 6),
        "defense_wall_seconds": report.defense_seconds and round(report.defense_seconds, 6),
    }


def build_update_row(round_number: int, update: UpdateReport) -> dict[str, Any]:
    return vars(update) | {
        "round": round_number,
        "verdict": update.status,
        "local_loss": update.loss,
        "started_at_seconds": to_seconds(update.started_us),
        "trained_at_seconds": to_seconds(update.trained_us),
        "received_at_seconds": to_seconds(update.received_us),
    }


def build_node_row(report: NodeReport, name: str, counts: Counter[str]) -> dict[str, Any]:
    """`counts` holds the node's totals over all rounds, by column name."""
    delivered_count = counts["called"] - counts["late"] - counts["absent"] - counts["censored"]
    return {
        **vars(report),
        **vars(report.metrics),
        "name": name,
        "role": "router" if report.samples is None else "attacker" if report.attacker else "honest",
        "participation": delivered_count / counts["called"] if counts["called"] else None,
        **{column: counts[column] for column in _NODE_COUNT_COLUMNS},
    }


def _join_items(items: Iterable[object]) -> str:
    return " ".join(map(str, items))
