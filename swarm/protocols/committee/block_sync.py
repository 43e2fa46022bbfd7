"""A node's replica of the ledger, and its synchronization with the other nodes' replicas (rule 9)."""

from swarm.ledger.records import Block, Genesis, LedgerEntry
from swarm.ledger.state import ChainState, apply_block, validate_entry
from swarm.protocols.backoff import Backoff
from swarm.protocols.base import SetTimer
from swarm.protocols.committee.config import ProtocolConfig
from swarm.protocols.committee.events import TimerKind
from swarm.protocols.committee.messages import CommittedBlocks, SyncRequest
from swarm.protocols.outbox import Outbox

_MAX_CONCURRENT_SYNC_REQUESTS = 3


class LedgerReplica:
    __slots__ = (
        "_config", "_heartbeat_backoff", "_outbox", "_poll_count", "_sync_sources", "chain_state", "entries",
        "head", "is_finished", "round",
    )  # fmt: skip

    def __init__(self, config: ProtocolConfig, outbox: Outbox) -> None:
        self.entries: list[LedgerEntry] = []
        self.head: Block | Genesis = config.genesis
        self.chain_state = ChainState.from_genesis(config.chain_validator)
        self.round = 1
        """The round after the head's."""
        self.is_finished = False
        """Whether the head is the block of the run's last round."""
        self._config, self._outbox = config, outbox
        self._sync_sources: tuple[int, ...] = ()
        self._poll_count = 0
        self._heartbeat_backoff: Backoff | None = None

    def try_append_entry(self, sender: int, entry: LedgerEntry) -> bool:
        """Append `entry` and return True if it is valid. Otherwise emit a refusal and return False."""
        if error := validate_entry(self.chain_state, entry):
            self._outbox.emit_refusal(self.round, "block", sender, error)
            return False
        self.entries.append(entry)
        self.head, self.chain_state = entry.block, apply_block(self.chain_state, entry.block)
        self.round += 1
        self.is_finished = self.round > self._config.genesis.rounds
        self._sync_sources, self._poll_count, self._heartbeat_backoff = (), 0, None
        return True

    def broadcast_head(self, excluded_node: int) -> None:
        """Send the head to the node's dependents in the next round, and to its gossip peers."""
        node_id, config = self._outbox.node_id, self._config
        dependents = () if self.is_finished else config.get_plan(self.round).dependents.get(node_id, ())
        candidates = dict.fromkeys((*dependents, *config.get_peers(node_id)))
        targets = [target for target in candidates if target != excluded_node]
        self._outbox.send_message(targets, CommittedBlocks(self.round - 1, (self.entries[-1],)))

    def request_blocks(self, source: int) -> None:
        """Request the missing blocks from `source`, which has sent a message of a later round."""
        if source not in self._sync_sources and len(self._sync_sources) < _MAX_CONCURRENT_SYNC_REQUESTS:
            self._sync_sources += (source,)
            self._outbox.send_message([source], SyncRequest(self.round))

    def send_blocks(self, target: int, first_round: int) -> None:
        if 1 <= first_round < self.round:
            entries = tuple(self.entries[first_round - 1 :])
            self._outbox.send_message([target], CommittedBlocks(first_round, entries))

    def schedule_heartbeat(self) -> None:
        if self.is_finished:
            return
        timeouts = self._config.get_plan(self.round).timeouts
        if not self._heartbeat_backoff:
            self._heartbeat_backoff = Backoff(timeouts.attempt_us + 2 * timeouts.vote_us)
        delay_us = self._heartbeat_backoff.draw_delay_us()
        self._outbox.add_action(SetTimer(delay_us, TimerKind.HEARTBEAT, self.round))

    def handle_heartbeat(self, timer: SetTimer) -> None:
        if timer.round == self.round:  # no block since the previous heartbeat
            self.poll_for_blocks()
        self.schedule_heartbeat()

    def poll_for_blocks(self) -> None:
        """Send a `SyncRequest` to a peer, a validator and a member. Repeated calls rotate through all."""
        if self.is_finished:
            return
        node_id, members = self._outbox.node_id, self._config.genesis.members
        groups = (self._config.get_peers(node_id), self._config.get_plan(self.round).committee)
        targets = {group[self._poll_count % len(group)] for group in groups if group}
        targets.add(members[self._poll_count % len(members)].node)
        self._outbox.send_message(sorted(targets - {node_id}), SyncRequest(self.round))
        self._sync_sources = ()
        self._poll_count += 1
