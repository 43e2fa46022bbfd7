"""Records which node received which node's update, even after the round's commit or without one."""

from collections import Counter, defaultdict

_RETAINED_ROUND_COUNT = 16


class ReceiptLog:
    def __init__(self) -> None:
        self.received_counts: Counter[int] = Counter()
        """The number of other nodes' updates over the whole run, by receiver."""
        # Pairs of receiver and author, by round.
        self._recorded: defaultdict[int, set[tuple[int, int]]] = defaultdict(set)
        self._unreported: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)

    def add_receipt(self, round_number: int, receiver: int, author: int) -> None:
        """Ignore a duplicate, which reveals nothing new to `receiver`."""
        if (receipt := (receiver, author)) not in self._recorded[round_number]:
            self._recorded[round_number].add(receipt)
            self._unreported[round_number].append(receipt)
            self.received_counts[receiver] += receiver != author

    def pop_receipts(self, round_number: int) -> dict[int, list[int]]:
        """Return the authors of the round's unreported receipts by receiver, and mark them as reported."""
        self._recorded.pop(round_number - _RETAINED_ROUND_COUNT, None)
        authors_by_receiver = defaultdict(list)
        for receiver, author in sorted(self._unreported.pop(round_number, ())):
            authors_by_receiver[receiver].append(author)
        return dict(authors_by_receiver)

    def pop_all_receipts(self) -> dict[int, dict[int, list[int]]]:
        """Return the result of `pop_receipts` for each round that has unreported receipts."""
        return {round_number: self.pop_receipts(round_number) for round_number in sorted(self._unreported)}
