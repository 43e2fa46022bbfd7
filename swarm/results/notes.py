"""Composes the notes of a run: caveats that its metrics alone do not show.

A note holds no measured accuracy or time, so that a sweep can group its points' equal notes.
"""

from collections.abc import Iterator, Sequence

from swarm.learning.backends.base import Metrics
from swarm.results.activity import ActivityTracker, StepActivity
from swarm.scenario import Scenario
from swarm.scenario.sections.attacks import get_forced_trainers, get_start_rounds
from swarm.scenario.sections.defenses import ResolvedDefense
from swarm.simulation.events import RunOutcome

_MAX_CHANCE_MARGIN = 0.05


def compose_notes(scenario: Scenario, activity: ActivityTracker, outcome: RunOutcome) -> list[str]:
    """Return the notes of summary.json, in descending order of severity."""
    notes = list(_describe_chance_accuracy(outcome.metrics))
    for step in activity.steps:
        notes += _describe_excess_attackers(step.defense, step.max_poisoned_count, "received")
        notes += _describe_inactivity(step)
    # The round that stalled is not recorded, and an attack may be what stalled it.
    for attack in [] if outcome.stall_reason else activity.inactive_attacks:
        cause = (
            "no block holds an update of theirs"
            if attack.is_poisoning
            else "none had a role in which it acts"
        )
        notes.append(f"{attack.plugin.name} ({attack.key}) had no effect: in its nodes' rounds, {cause}.")
    if (unstarted_count := len(scenario.faults) - outcome.faults_applied) > 0:
        notes.append(
            f"{unstarted_count} of {len(scenario.faults)} faults never started: the run ended first."
        )
    return [*notes, *get_setup_notes(scenario)]


def get_setup_notes(scenario: Scenario) -> list[str]:
    """Return the notes on how the scenario was read."""
    return [*describe_ignored_keys(scenario.ignored_keys), *scenario.topology.notes]


def describe_ignored_keys(keys: Sequence[str]) -> Iterator[str]:
    if keys:
        yield f"These keys have no effect with the other settings, and are left out: {', '.join(keys)}."


def predict_notes(scenario: Scenario) -> list[str]:
    """Return the notes that follow from the settings alone, for `swarm check`."""
    forced_counts = (
        len(get_forced_trainers(scenario.attacks, start)) for start in get_start_rounds(scenario.attacks)
    )
    max_forced_count = max(forced_counts, default=0)
    notes: list[str] = []
    for defense in scenario.defenses:
        notes += _describe_excess_attackers(defense, max_forced_count, "can receive")
    return [*notes, *scenario.topology.notes]


def _describe_chance_accuracy(metrics: Metrics) -> Iterator[str]:
    """Balanced accuracy is compared, because a constant prediction can have any plain accuracy."""
    if (chance := metrics.chance_accuracy) is None or metrics.balanced_accuracy is None:
        return
    if metrics.balanced_accuracy <= (threshold := chance + min(_MAX_CHANCE_MARGIN, chance / 2)):
        yield (
            f"The model ended at chance: its balanced accuracy is at most {threshold:.3g}, and a constant "
            f"prediction scores {chance:.3g}."
        )


def _describe_excess_attackers(defense: ResolvedDefense, poisoned_count: int, verb: str) -> Iterator[str]:
    if defense.assumed_attackers is not None and poisoned_count > defense.assumed_attackers:
        yield (
            f"There are more attackers than assumed_attackers = {defense.assumed_attackers}: "
            f"{defense.plugin.name} ({defense.key}) {verb} poisoned updates from {poisoned_count} of a "
            "round's trainers."
        )


def _describe_inactivity(step: StepActivity) -> Iterator[str]:
    plugin = step.defense.plugin
    if plugin.is_builtin and plugin.name == "fedavg":  # the undefended baseline, which never acts by design
        return
    if not step.active_rounds:
        yield f"{plugin.name} ({step.defense.key}) never acted, so the run does not test it."
    elif step.missed_poisoned_count and not step.max_poisoned_count:
        yield f"{plugin.name} ({step.defense.key}) was inactive in every round with a poisoned update."
