"""Reads and writes `ledger.jsonl`: genesis, then one block per line. Reading a ledger validates it."""

import codecs
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from swarm.ledger.encoding import encode_canonical, get_fields
from swarm.ledger.records import FORMAT_VERSION, Block, Genesis, LedgerEntry
from swarm.ledger.state import ChainState, apply_block, validate_entry
from swarm.ledger.validation import ChainValidator, validate_genesis

_MAX_LINE_BYTES = 64 * 2**20


class LedgerError(Exception):
    """The first validation error in a ledger. `block` is the height of the record, which is 0 for genesis."""

    def __init__(self, block: int, reason: str) -> None:
        super().__init__(block, reason)
        self.block, self.reason = block, reason

    def __str__(self) -> str:
        return f"block {self.block}{' (genesis)' if self.block == 0 else ''}: {self.reason}"


@dataclass(frozen=True)
class Ledger:
    """A validated chain. Its length, indexing and iteration are those of `blocks`."""

    genesis: Genesis
    entries: tuple[LedgerEntry, ...]

    @property
    def blocks(self) -> list[Block]:
        return list(self)

    @property
    def head(self) -> Block | Genesis:
        return self[-1] if self.entries else self.genesis

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Block:
        return self.entries[index].block

    def __iter__(self) -> Iterator[Block]:
        return (entry.block for entry in self.entries)


def encode_line(record: Genesis | LedgerEntry) -> bytes:
    """Return the line of a ledger file that stores `record`, with its newline."""
    if isinstance(record, Genesis):
        return encode_canonical(get_fields(record) | {"hash": record.hash}) + b"\n"
    extra_fields = {"hash": record.block.hash, "certificate": record.certificate}
    return encode_canonical(get_fields(record.block) | extra_fields) + b"\n"


def read_ledger(path: Path | str) -> Ledger:
    """Read a ledger and validate every hash link, signature, quorum and election, or raise `LedgerError`."""
    with Path(path).open("rb") as file:
        if file.peek(3).startswith(codecs.BOM_UTF8):
            file.read(3)
        lines = filter(bytes.strip, iter(lambda: file.readline(_MAX_LINE_BYTES), b""))
        genesis = _decode_genesis(next(lines, None))
        state, adapter = ChainState.from_genesis(ChainValidator(genesis)), TypeAdapter(LedgerEntry)
        entries: list[LedgerEntry] = []
        for height, line in enumerate(lines, start=1):
            fields = _parse_line(line, height)
            stored_hash, certificate = fields.pop("hash", None), fields.pop("certificate", None)
            entry = _build_record(adapter, {"block": fields, "certificate": certificate}, height)
            if error := _validate_hash(entry.block, stored_hash) or validate_entry(state, entry):
                raise LedgerError(height, error)
            if height > genesis.rounds:
                raise LedgerError(height, f"genesis plans only {genesis.rounds} rounds")
            entries.append(entry)
            state = apply_block(state, entry.block)
    return Ledger(genesis, tuple(entries))


def _decode_genesis(line: bytes | None) -> Genesis:
    if line is None:
        raise LedgerError(0, "the file is empty")
    fields = _parse_line(line, 0)
    if (version := fields.get("format", FORMAT_VERSION)) != FORMAT_VERSION:
        raise LedgerError(0, f"it has format {version!r}, and this release reads format {FORMAT_VERSION}")
    stored_hash = fields.pop("hash", None)
    genesis = _build_record(TypeAdapter(Genesis), fields, 0)
    if error := _validate_hash(genesis, stored_hash) or validate_genesis(genesis):
        raise LedgerError(0, error)
    return genesis


def _validate_hash(record: Block | Genesis, stored_hash: object) -> str | None:
    return None if record.hash == stored_hash else "its contents do not match its hash"


def _parse_line(line: bytes, height: int) -> dict[str, Any]:
    try:
        fields = json.loads(line, object_pairs_hook=_reject_duplicate_keys)
    except (ValueError, RecursionError) as error:
        raise LedgerError(height, f"the line is truncated or is not JSON ({error})") from None
    if not isinstance(fields, dict):
        raise LedgerError(height, "the line is not a JSON object")
    return fields


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON parsers differ on which duplicate of a key wins, so each could decode a different block."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


def _build_record[R](adapter: TypeAdapter[R], fields: dict[str, Any], height: int) -> R:
    try:
        record = adapter.validate_json(json.dumps(fields))
    except ValidationError as error:
        first_error = error.errors()[0]
        key_path, message = ".".join(map(str, first_error["loc"])).removeprefix("block."), first_error["msg"]
        raise LedgerError(height, f"field {key_path}: {message}" if key_path else message) from None
    # Even strict validation converts an integer to a float, and then the signed bytes differ from the file's.
    if encode_canonical(record) != encode_canonical(fields):
        raise LedgerError(height, "a score is written as an integer, but was signed as a float")
    return record
