"""Detects a stalled run. It must never report a run that is only slow."""

from swarm.network.tcp import Channel
from swarm.protocols.plugin import FaultState, ProtocolMonitor, StallLimits
from swarm.scenario import Scenario
from swarm.scenario.sections.faults import LinkFaultConfig
from swarm.simulation.driver import Driver
from swarm.simulation.recorder import Recorder
from swarm.simulation.setup import SimulationSetup

_MAX_CYCLES = 100  # of unbounded churn or flapping, without a commit
_MAX_OUTAGES = 20_000  # of unbounded churn or flapping, without a milestone
_MAX_SEQUENTIAL_MESSAGES = 10  # an upper bound on the messages on the critical path of one attempt


class Watchdog:
    def __init__(
        self,
        setup: SimulationSetup,
        driver: Driver,
        recorder: Recorder,
        monitor: ProtocolMonitor,
        faults: FaultState,
    ) -> None:
        self._setup, self._driver, self._recorder = setup, driver, recorder
        self._monitor, self._faults = monitor, faults
        self._limits = setup.protocol.stall_limits
        self._degradation_us = _MAX_SEQUENTIAL_MESSAGES * _compute_added_delay_us(
            setup.scenario, self._limits
        )
        self._active_work: set[object] = set()  # the trainings and transfers in progress at the last check
        self._last_busy_us = 0
        self._milestones = (0, 0)  # the round and its milestone count at the last check
        self._outages_at_milestone = 0

    def get_next_check_us(self, now_us: int) -> int:
        idle_since_us = max(self._recorder.last_publish_us, self._faults.recovery_us)
        return max(now_us, idle_since_us) + max(self._attempt_duration_us, (now_us - idle_since_us) // 4)

    def is_stalled(self, now_us: int) -> bool:
        """Return whether the run should end without completing.

        That is never so while a recovery is scheduled. It is so after two attempts' duration if the monitor
        finds an obstacle, and otherwise after many.
        """
        progress_us, recovery_us = self._recorder.last_publish_us, self._faults.recovery_us
        if now_us - max(progress_us, recovery_us) < 2 * self._attempt_duration_us:
            return False
        driver, previous_work = self._driver, self._active_work
        self._active_work = (
            driver.compute_model.get_active_intervals() | driver.transport.get_active_transfers()
        )
        cycle_us = max(self._faults.cycles_us.values(), default=0)
        # Unbounded churn can restart work indefinitely, so there only work that spans two checks counts.
        if self._active_work & previous_work if cycle_us else self._active_work:
            self._last_busy_us = now_us
            return False
        if cycle_us and not self._recorder.is_finished:
            if self._monitor.find_stall_cause():
                return True
            if self._count_outages_since_milestone(now_us) < _MAX_OUTAGES:
                return False
        # Retry delays and timeouts have grown in proportion to the time for which the round was blocked.
        resumed_us = max(progress_us, recovery_us, self._last_busy_us)
        timeout_us = (
            8 * self._limits.attempts_per_round * self._attempt_duration_us
            + 4 * (resumed_us - progress_us)
            + _MAX_CYCLES * cycle_us
        )
        if self._active_work:
            return now_us - resumed_us > 10 * timeout_us
        return now_us - resumed_us > timeout_us or self._monitor.find_stall_cause() is not None

    def _count_outages_since_milestone(self, now_us: int) -> int:
        """Return the outages since the check that found the round's latest milestone.

        Each outage restarts a training or a transfer, which then has a fixed chance to complete. The wait
        for it is exponential in its duration, so no multiple of a healthy round's timeouts bounds it.
        """
        milestones = self._recorder.round, self._monitor.count_progress_events()
        if milestones != self._milestones:
            self._milestones, self._last_busy_us = milestones, now_us
            self._outages_at_milestone = self._faults.outage_count
        return self._faults.outage_count - self._outages_at_milestone

    @property
    def _attempt_duration_us(self) -> int:
        round_number = min(self._recorder.round, self._setup.scenario.rounds)
        return self._setup.protocol.get_attempt_duration_us(round_number) + self._degradation_us


def _compute_added_delay_us(scenario: Scenario, limits: StallLimits) -> int:
    """Return the most that all degraded links in series add to `limits.message_delay_us`."""
    size_bytes, healthy_delay_us, added_delay_us = limits.max_message_bytes, limits.message_delay_us, 0
    for fault in scenario.faults:
        if isinstance(fault, LinkFaultConfig) and fault.mode == "degrade":
            latency_us = healthy_delay_us + (fault.latency or 0)
            channel = Channel(latency_us, fault.bandwidth or 1e18, 1 - (fault.loss or 0), 0)
            added_delay_us += (
                channel.compute_message_delay_us(size_bytes)
                + channel.compute_retransmission_delay_us(size_bytes, 1)
                - healthy_delay_us
            )
    return added_delay_us
