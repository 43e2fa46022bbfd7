"""Transfers the nodes' bulk messages over the network, and tracks the transfers in progress."""

from collections import defaultdict
from collections.abc import Callable

from swarm.network import Network, Transfer
from swarm.protocols.base import BulkMessage, CancelTransfers

type _TransferKey = tuple[int, int, int, str]  # source, target, round, payload digest


class Transport:
    def __init__(
        self,
        network: Network,
        on_arrival: Callable[[int, BulkMessage], None],
        on_end: Callable[[int, int, BulkMessage, bool], None],
    ) -> None:
        """`on_arrival(target, message)` is called for every message that arrives, even if it was canceled.

        `on_end(source, target, message, has_arrived)` is called for every transfer that was not canceled.
        """
        self._network, self._on_arrival, self._on_end = network, on_arrival, on_end
        self._transfers_by_node: defaultdict[int, dict[_TransferKey, Transfer]] = defaultdict(dict)

    def start_transfer(self, source: int, target: int, message: BulkMessage) -> None:
        key = (source, target, message.round, message.payload.digest)

        def finish_transfer(has_arrived: bool) -> None:
            if has_arrived:
                self._on_arrival(target, message)
            if self._transfers_by_node.get(source, {}).get(key) is transfer:  # neither node has canceled it
                self._remove_transfer(key)
                self._on_end(source, target, message, has_arrived)

        if key not in self._transfers_by_node[source]:
            transfer = self._network.start_transfer(
                source, target, message.payload.size_bytes, finish_transfer
            )
            self._transfers_by_node[source][key] = self._transfers_by_node[target][key] = transfer

    def cancel_transfers(self, node_id: int, action: CancelTransfers) -> None:
        if node_id not in self._transfers_by_node:
            return
        for key, transfer in list(self._transfers_by_node[node_id].items()):
            source, _, round_number, digest = key
            kept_digest = action.keep_outgoing_digest if source == node_id else action.keep_incoming_digest
            if round_number <= action.round and digest != kept_digest:
                transfer.cancel_if_sending()  # if its last byte has been sent, it still arrives
                self._remove_transfer(key)

    def get_active_transfers(self) -> set[object]:
        """Return the transfers in progress whose source has a route to their target."""
        transfers = {transfer for by_key in self._transfers_by_node.values() for transfer in by_key.values()}
        is_reachable = self._network.is_reachable
        return {transfer for transfer in transfers if is_reachable(transfer.source, transfer.target)}

    def _remove_transfer(self, key: _TransferKey) -> None:
        for node_id in key[:2]:
            del self._transfers_by_node[node_id][key]
            if not self._transfers_by_node[node_id]:
                del self._transfers_by_node[node_id]
