"""Records which of a scenario's defenses and attacks acted in the committed rounds."""

from dataclasses import dataclass, field

from swarm.protocols.committee.monitoring.reports import CommitReport
from swarm.scenario import Scenario
from swarm.scenario.sections.attacks import ResolvedAttack
from swarm.scenario.sections.defenses import ResolvedDefense

_IN_BLOCK_STATUSES = ("accepted", "rejected", "refused", "skipped")


@dataclass
class StepActivity:
    defense: ResolvedDefense
    active_rounds: list[list[int]] = field(default_factory=list)
    """Inclusive `[first, last]` ranges, in ascending order."""
    max_poisoned_count: int = 0
    """The maximum number of poisoned updates that reached the step in a round in which it acted."""
    missed_poisoned_count: int = 0
    """The number of poisoned updates that reached it in the other rounds."""

    def record_round(self, round_number: int, acted: bool, poisoned_count: int) -> None:
        if not acted:
            self.missed_poisoned_count += poisoned_count
            return
        self.max_poisoned_count = max(self.max_poisoned_count, poisoned_count)
        if self.active_rounds and self.active_rounds[-1][1] == round_number - 1:
            self.active_rounds[-1][1] = round_number
        else:
            self.active_rounds.append([round_number, round_number])


class ActivityTracker:
    def __init__(self, scenario: Scenario) -> None:
        self.steps = [StepActivity(defense) for defense in scenario.defenses]
        self.defended_round_count = 0
        self.inactive_attacks = [
            attack for attack in scenario.attacks if attack.is_poisoning or attack.is_protocol_attack
        ]

    def record_round(self, report: CommitReport) -> None:
        poisoned_nodes = {update.node for update in report.updates if update.poisoned}
        # The pipeline reports no step after attack that rejects every update, and none in a skipped round.
        for step, step_report in zip(self.steps, report.defenses, strict=False):
            poisoned_count = len(poisoned_nodes.intersection(step_report["senders"]))
            step.record_round(report.round, step_report["acted"], poisoned_count)
        self.defended_round_count += any(step_report["acted"] for step_report in report.defenses)
        self.inactive_attacks = [
            attack for attack in self.inactive_attacks if not _had_attack_opportunity(attack, report)
        ]


def _had_attack_opportunity(attack: ResolvedAttack, report: CommitReport) -> bool:
    """Return whether a node of `attack` had, in this round, a role in which the attack changes anything."""
    nodes, plugin = set(attack.get_active_nodes(report.round)), attack.plugin
    if attack.is_poisoning:
        return any(update.node in nodes and update.status in _IN_BLOCK_STATUSES for update in report.updates)
    if not plugin.is_builtin or not plugin.instance.relays_messages:  # it may act outside the committee
        return bool(nodes)
    aggregators = report.committee[: report.entry.certificate.attempt + 1]
    if plugin.name == "tamper":  # as validator it only votes for its own nodes' forged blocks
        return plugin.instance.forges_step and not nodes.isdisjoint(aggregators)
    return not nodes.isdisjoint(report.committee if plugin.instance.attacks_as_validator else aggregators)
