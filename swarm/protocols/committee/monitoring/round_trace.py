"""The timestamps of one round, and the phase durations and update statuses that follow from them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from swarm.ledger.records import Block, LedgerEntry
from swarm.protocols.reports import PHASES, UpdateReport, UpdateStatus
from swarm.scenario import Scenario


@dataclass
class RoundTrace:
    round: int
    attempt: int = 0
    """The latest attempt that any validator has started."""
    timed_out_attempts: set[int] = field(default_factory=set)
    called_us: dict[int, int] = field(default_factory=dict)
    """The time of the first call, by reserve."""
    started_us: dict[int, int] = field(default_factory=dict)
    """The time at which training first started, by trainer."""
    trained_us: dict[int, int] = field(default_factory=dict)
    scores_and_losses: dict[int, tuple[float | None, float | None]] = field(default_factory=dict)
    """By trainer."""
    sent_us: dict[tuple[int, int], int] = field(default_factory=dict)
    """The time of the first upload, by trainer and receiver."""
    received_us: defaultdict[int, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    """By receiver, and then by author."""
    proposed_us: dict[str, int] = field(default_factory=dict)
    """The time of the first proposal, by block hash."""
    unreachable_trainers: dict[str, set[int]] = field(default_factory=dict)
    """The trainers that had no route to the aggregator at that time, by block hash."""

    def count_progress_events(self) -> int:
        """Return how many nodes have started and finished training, plus the distinct updates delivered."""
        return len(self.started_us) + len(self.trained_us) + sum(map(len, self.received_us.values()))

    def compute_phases_us(self, block: Block, started_us: int, committed_us: int) -> dict[str, int]:
        """Split the round into `PHASES`, along the path of the last update of `block` to arrive."""
        author = self._find_last_author(block)
        arrived_us = self.received_us[block.aggregator][author]
        phase_ends_us = (
            ("waiting", self.called_us.get(author, started_us)),  # for the timeout before reserves are called
            ("distribution", self.started_us[author]),
            ("training", self.trained_us[author]),
            ("waiting", self.sent_us.get((author, block.aggregator), arrived_us)),  # for a new aggregator
            ("upload", arrived_us),
            ("waiting", self.proposed_us[block.hash]),
            ("agreement", committed_us),
        )
        phases_us, previous_end_us = dict.fromkeys(PHASES, 0), started_us
        for phase, end_us in phase_ends_us:
            phases_us[phase] += max(0, end_us - previous_end_us)
            previous_end_us = max(previous_end_us, end_us)
        return phases_us

    def find_bottleneck_node(self, entry: LedgerEntry, committee: tuple[int, ...]) -> int:
        """Return the value of the `waited_for` column.

        It is the first aggregator if its attempt failed, else the lowest missing trainer if the aggregator
        waited for it, else the author of the last update to arrive.
        """
        if entry.certificate.attempt:
            return committee[0]
        block, last_author = entry.block, self._find_last_author(entry.block)
        missing_trainers = set(block.trainers).difference(record.node for record in block.updates)
        last_arrival_us = self.received_us[block.aggregator][last_author]
        has_waited = block.reserves or self.proposed_us[block.hash] > last_arrival_us
        return min(missing_trainers) if missing_trainers and has_waited else last_author

    def build_update_reports(
        self, block: Block, scenario: Scenario, sample_counts: Mapping[int, int]
    ) -> list[UpdateReport]:
        statuses: dict[int, UpdateStatus] = {record.node: "skipped" for record in block.updates}
        statuses.update(dict.fromkeys(block.accepted, "accepted"))
        statuses.update(dict.fromkeys(block.rejected, "rejected"))
        statuses |= {refusal.node: "refused" for refusal in block.refused}
        attack = scenario.get_protocol_attack(block.aggregator, block.round)
        for trainer in set(block.trainers) - statuses.keys():
            if trainer in self.unreachable_trainers[block.hash]:
                statuses[trainer] = "absent"
            elif attack and not attack.plugin.instance.includes_update(trainer):
                statuses[trainer] = "censored"
            else:
                statuses[trainer] = "late"
        reports = []
        for node_id, status in sorted(statuses.items()):
            score, loss = self.scores_and_losses.get(node_id, (None, None))
            reports.append(
                UpdateReport(
                    node=node_id,
                    status=status,
                    poisoned=scenario.get_poisoning_attack(node_id, block.round) is not None,
                    samples=sample_counts[node_id],
                    score=score,
                    loss=loss,
                    started_us=self.started_us.get(node_id),
                    trained_us=self.trained_us.get(node_id),
                    received_us=self.received_us[block.aggregator].get(node_id),
                )
            )
        return reports

    def _find_last_author(self, block: Block) -> int:
        """Return the author of the update in `block` that reached the aggregator last."""
        authors = (record.node for record in block.updates)
        return max(authors, key=self.received_us[block.aggregator].__getitem__)
