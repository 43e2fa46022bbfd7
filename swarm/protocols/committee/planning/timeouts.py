"""Derives a round's timeouts from worst-case delays, so that none expires on the healthy network."""

from collections.abc import Sequence
from dataclasses import replace

from swarm.network import DelayBounds
from swarm.protocols.committee.config import Timeouts
from swarm.protocols.committee.messages import RECORD_BYTES, SIGNATURE_BYTES, VOTE_BYTES
from swarm.protocols.plugin import ProtocolEnvironment
from swarm.scenario import Scenario

_BLOCK_HEADER_BYTES = 1000
_MAX_BLOCKS_BEHIND = 64
_DEFENSE_STATE_ALLOWANCE_BYTES = 1024


def estimate_proposal_bytes(scenario: Scenario) -> int:
    """Return the size of a block with a vote from every validator."""
    return _estimate_block_bytes(scenario) + VOTE_BYTES * scenario.protocol.config.validators


def _estimate_block_bytes(scenario: Scenario) -> int:
    return _BLOCK_HEADER_BYTES + (RECORD_BYTES + 20) * scenario.training.trainers_per_round


class TimeoutCalculator:
    def __init__(self, environment: ProtocolEnvironment, bounds: DelayBounds) -> None:
        scenario = environment.scenario
        self._config, self._bounds = scenario.protocol.config, bounds
        self._training_us = environment.training_us
        self._max_training_us = max(self._training_us.values())
        self._update_bytes = environment.initial_checkpoint.size_bytes
        self._model_bytes = self._update_bytes + _DEFENSE_STATE_ALLOWANCE_BYTES
        entry_bytes = _estimate_block_bytes(scenario) + SIGNATURE_BYTES * self._config.validators
        self._message_us = bounds.compute_message_bound_us(estimate_proposal_bytes(scenario)) + 1
        # If gossip is slower than the rounds, a node that gets a role must first fetch the missing blocks.
        blocks_behind = min(scenario.rounds, len(self._training_us), _MAX_BLOCKS_BEHIND)
        sync_us = bounds.compute_message_bound_us(blocks_behind * entry_bytes)
        self._notification_us = 2 * self._message_us + sync_us

    def derive_timeouts(self, trainers: Sequence[int], committee: Sequence[int], hop_count: int) -> Timeouts:
        """`hop_count` is the most consecutive transfers that the model needs to reach a participant."""
        message_us, recomputes = self._message_us, self._config.verify == "recompute"
        compute_transfer_us = self._bounds.compute_transfer_bound_us
        training_us = [self._training_us[trainer] for trainer in trainers]
        participant_count = len({*trainers, *committee})
        download_us = compute_transfer_us(participant_count, self._model_bytes)
        hop_us = self._notification_us + 4 * message_us + download_us
        distribution_us = hop_count * hop_us
        # The earliest uploads can compete with the latest downloads.
        overlap_count = participant_count if distribution_us > min(training_us) else 0
        fetch_us = 3 * message_us + compute_transfer_us(len(trainers), self._update_bytes)
        if recomputes:
            upload_us = self._bounds.compute_planned_bound_us(
                trainers, committee, self._update_bytes, overlap_count
            )
            verification_us = upload_us + fetch_us
            lag_us = upload_us + max(1, hop_count) * self._notification_us
        else:
            upload_us = compute_transfer_us(len(trainers) + overlap_count, self._update_bytes)
            verification_us = lag_us = 3 * message_us + compute_transfer_us(len(committee), self._model_bytes)
        if overlap_count:
            distribution_us += upload_us
        collection_us = distribution_us + max(training_us) + upload_us + message_us
        due_us = fetch_us + 2 * message_us
        # Rule 4 needs time within the grace period for a validator to forward its records.
        forwarding_us = lag_us + due_us if recomputes else 0
        grace_us = self._config.grace
        if grace_us is None:
            grace_us = collection_us - min(training_us) + forwarding_us
            if self._config.attempt_timeout:
                grace_us = min(grace_us, self._config.attempt_timeout // 2)
        return Timeouts(
            message_us=message_us,
            fetch_us=max(distribution_us, hop_us, verification_us),
            upload_us=upload_us,
            collection_us=collection_us,
            reserve_us=hop_us + self._max_training_us + upload_us + message_us,
            grace_us=grace_us,
            forward_us=grace_us - forwarding_us if recomputes and grace_us > forwarding_us else None,
            due_us=due_us,
            vote_us=lag_us + 2 * message_us,
            attempt_us=collection_us + grace_us + verification_us + 3 * message_us,
        )

    def apply_attempt_timeout(self, derived: Timeouts) -> Timeouts:
        """Return `derived` with the scenario's `attempt_timeout`, if it sets one.

        The collection timeouts are capped at half of it, so that an aggregator has time to call reserves.
        """
        if (attempt_us := self._config.attempt_timeout) is None:
            return derived
        cap_us = max(1, attempt_us // 2)
        return replace(
            derived,
            attempt_us=attempt_us,
            collection_us=min(derived.collection_us, cap_us),
            reserve_us=min(derived.reserve_us, cap_us),
        )
