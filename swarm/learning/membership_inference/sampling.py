"""Draws the queries of a membership inference attack, and the samples that it may fit on. They are disjoint.

A sample ID is an index into the training samples followed by the test samples. The samples that no node
trained on are split into three pools: controls, non-members, and those that attackers have or are granted.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from swarm.config.errors import ScenarioError
from swarm.learning.context import TrainingContext
from swarm.learning.data.dataset import Indices
from swarm.scenario import Scenario
from swarm.scenario.sections.membership import ResolvedMembershipAttack
from swarm.seeding import create_rng

_MAX_UNMATCHED_FRACTION = 0.02  # of the members, for which the pool has no sample of their class left


@dataclass(frozen=True)
class Trial:
    """The sample IDs of one attacker's attack on one victim, or on several that it distinguishes."""

    attacker: int
    victims: tuple[int, ...]
    members: list[Indices]
    controls: list[Indices]
    """For each victim, samples from the distribution of its members that no node trained on."""
    non_members: Indices
    references: list[Indices]
    own_members: Indices
    own_non_members: Indices


def draw_trials(
    scenario: Scenario, attack: ResolvedMembershipAttack, context: TrainingContext
) -> list[Trial]:
    """Attacks on the same victims get the same samples, where their grants allow, and so are comparable."""
    # A user's defense may train on the validation split without declaring it.
    is_validation_unseen = all(
        defense.plugin.is_builtin and not defense.step.trains_on_validation for defense in scenario.defenses
    )
    sampler = _TrialSampler(attack, context, is_validation_unseen)
    victim_sets = [attack.victims] if attack.predicts_owner else [(victim,) for victim in attack.victims]
    return [sampler.draw_trial(attacker, victims) for attacker in attack.nodes for victims in victim_sets]


class _TrialSampler:
    def __init__(
        self, attack: ResolvedMembershipAttack, context: TrainingContext, is_validation_unseen: bool
    ) -> None:
        self._attack, self._context, self._config = attack, context, attack.config
        dataset, rng = context.dataset, create_rng(context.seed, "unseen samples")
        self._labels = dataset.labels
        test_ids = len(dataset.train) + rng.permutation(len(dataset.test))
        if context.node_test_indices:
            self._pool_size_hint = "raise data.node_test, or data.test for a table with sites"
            self._control_pool, self._non_member_pool, self._attacker_pool = (
                test_ids[start::3] for start in range(3)
            )
        else:
            self._pool_size_hint = "set data.node_test or data.samples_per_node" + (
                ", or raise data.validation"
                if is_validation_unseen
                else ", since a defense may train on the validation split"
            )
            unseen_ids = np.concatenate(
                [context.unassigned_indices, *[context.validation_indices] * is_validation_unseen]
            )
            # The test set may have another distribution, so only the training set supplies controls.
            control_count = (len(unseen_ids) + len(test_ids)) // 3
            self._control_pool, remaining_ids = np.split(rng.permutation(unseen_ids), [control_count])
            remaining_ids = np.concatenate([remaining_ids, test_ids])
            self._non_member_pool, self._attacker_pool = remaining_ids[::2], remaining_ids[1::2]

    def draw_trial(self, attacker: int, victims: tuple[int, ...]) -> Trial:
        group_size, reference_count = self._config.group_size, self._config.references
        hint = self._pool_size_hint
        shards = [self._shuffle_shard(victim) for victim in victims]
        min_shard_size, pool_size = min(map(len, shards)), len(self._attacker_pool)
        if reference_count >= min_shard_size or reference_count > pool_size:
            message = f"a victim has {min_shard_size} samples, and {pool_size} unseen samples can be granted"
            raise ScenarioError(f"{self._attack.key}.references", f"{message}; lower it")
        members = [shard[reference_count:][: self._config.samples] for shard in shards]
        own_members = own_non_members = non_members = np.empty(0, dtype=np.int64)
        if self._attack.fits_on_own_data:
            own_members, pool = self._shuffle_shard(attacker), self._attacker_pool[reference_count:]
            (own_non_members,) = self._select_matching_samples([attacker], [own_members], pool)
            self._require_samples(own_members, 2, f"members of node {attacker}", "choose another attacker")
            self._require_samples(own_non_members, 1, f"unseen samples like node {attacker}'s", hint)
        controls = self._select_matching_samples(victims, members, self._control_pool)
        for victim, member_ids, control_ids in zip(victims, members, controls, strict=True):
            self._require_samples(member_ids, group_size, f"members of node {victim}", "lower group_size")
            self._require_samples(control_ids, group_size, f"unseen samples like node {victim}'s", hint)
        if self._attack.includes_non_members:
            non_members = self._select_non_members({attacker, *victims})
            self._require_samples(non_members, group_size, "non-members", hint)
        reference_pools = [*shards, self._attacker_pool] if reference_count else []
        return Trial(
            attacker=attacker,
            victims=victims,
            members=list(map(self._drop_partial_group, members)),
            controls=list(map(self._drop_partial_group, controls)),
            non_members=self._drop_partial_group(non_members),
            references=[pool[:reference_count] for pool in reference_pools],
            own_members=own_members,
            own_non_members=own_non_members,
        )

    def _shuffle_shard(self, node_id: int) -> Indices:
        return create_rng(self._context.seed, "members", node_id).permutation(self._context.shards[node_id])

    def _select_non_members(self, excluded_nodes: set[int]) -> Indices:
        """With `non_members = "others"`, interleave the pool with the shards of all but `excluded_nodes`."""
        if self._config.non_members != "others":
            return self._non_member_pool[: self._config.samples]
        other_nodes = [node_id for node_id in self._context.shards if node_id not in excluded_nodes]
        pools = [self._non_member_pool, *map(self._shuffle_shard, other_nodes)]
        count_per_pool = min(-(-self._config.samples // len(pools)), *map(len, pools))
        return np.column_stack([pool[:count_per_pool] for pool in pools]).ravel()

    def _select_matching_samples(
        self, node_ids: Sequence[int], members: Sequence[Indices], pool: Indices
    ) -> list[Indices]:
        """Return, for each node, samples of `pool` from its test set, or else with its members' labels."""
        if test_indices := self._context.node_test_indices:
            offset, max_count = len(self._context.dataset.train), self._config.samples
            return [pool[np.isin(pool, offset + test_indices[node_id])][:max_count] for node_id in node_ids]
        # Nodes are matched in round-robin order, so that a small pool is shared evenly.
        order = np.concatenate([np.arange(len(member_ids)) for member_ids in members]).argsort(kind="stable")
        matches = _match_samples_by_label(
            self._labels[np.concatenate(members)[order]], pool, self._labels[pool]
        )
        owners = np.repeat(np.arange(len(node_ids)), list(map(len, members)))[order][: len(matches)]
        return [matches[(owners == node_index) & (matches >= 0)] for node_index in range(len(node_ids))]

    def _drop_partial_group(self, sample_ids: Indices) -> Indices:
        return sample_ids[: len(sample_ids) - len(sample_ids) % self._config.group_size]

    def _require_samples(self, sample_ids: Indices, min_count: int, description: str, hint: str) -> None:
        if len(sample_ids) < min_count:
            message = f"needs {min_count} or more {description}, and has {len(sample_ids)}"
            raise ScenarioError(self._attack.key, f"{message}; {hint}")


def _match_samples_by_label(target_labels: Indices, pool: Indices, pool_labels: Indices) -> Indices:
    """Return a sample of `pool` for each target label (-1 if none), truncated where over 2% are unmatched."""
    matches = np.full(len(target_labels), -1)
    for label in np.unique(target_labels):
        target_indices, candidates = np.flatnonzero(target_labels == label), pool[pool_labels == label]
        matches[target_indices[: len(candidates)]] = candidates[: len(target_indices)]
    is_within_limit = np.cumsum(matches < 0) <= 1 + _MAX_UNMATCHED_FRACTION * np.arange(len(matches))
    return matches[: np.flatnonzero(is_within_limit)[-1] + 1]
