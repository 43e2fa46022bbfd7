import codecs
import doctest
import json
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from swarm.ledger import LedgerError, read_ledger
from swarm.ledger.io import encode_line

LEDGER_DOC_PATH = Path(__file__).parents[2] / "docs" / "reference" / "ledger.md"


def encode_json(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def compute_record_hash(fields):
    unhashed_keys = ("hash", "updates", "signature", "certificate")
    return sha256(
        encode_json({key: value for key, value in fields.items() if key not in unhashed_keys})
    ).hexdigest()


def get_ledger_error(path):
    with pytest.raises(LedgerError) as exception_info:
        read_ledger(path)
    return exception_info.value


def test_read_ledger_round_trip_preserves_bytes(write_ledger, lines):
    ledger = read_ledger(write_ledger(lines))
    assert tuple(map(encode_line, (ledger.genesis, *ledger.entries))) == lines
    assert [block.round for block in ledger] == [1, 2, 3]
    assert ledger.head is ledger[2] is ledger.blocks[-1]


def test_encode_line_hashes_and_signatures_match_documented_format(lines):
    genesis, block = map(json.loads, lines[:2])
    assert lines[1] == encode_json(block) + b"\n"
    assert genesis["hash"] == compute_record_hash(genesis) == block["parent"]
    assert block["hash"] == compute_record_hash(block)
    genesis_hash, update, certificate = genesis["hash"], block["updates"][0], block["certificate"]
    signed_values = [update[key] for key in ("node", "round", "parent", "update", "samples", "score")]
    for node_id, signature, statement in [
        (update["node"], update["signature"], ["update", genesis_hash, *signed_values]),
        (block["aggregator"], block["signature"], ["proposal", genesis_hash, 1, 0, block["hash"]]),
        (*certificate["signatures"][0], ["precommit", genesis_hash, 1, 0, block["hash"]]),
    ]:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(genesis["members"][node_id]["key"]))
        assert key.verify(bytes.fromhex(signature), encode_json(statement)) is None


def test_ledger_doc_names_every_field_and_its_example_passes(write_ledger, lines, tmp_path, monkeypatch):
    text = LEDGER_DOC_PATH.read_text()
    keys = {
        path[-1]
        for line in lines
        for path in generate_key_paths(json.loads(line))
        if isinstance(path[-1], str)
    }
    assert {key for key in keys if f"`{key}`" not in text} == set()
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "ledger.jsonl").write_bytes(b"".join(lines))
    monkeypatch.chdir(tmp_path)
    results = doctest.testfile(str(LEDGER_DOC_PATH), module_relative=False)
    assert results.attempted and not results.failed


def generate_key_paths(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from generate_key_paths(child, (*path, key))


def get_container(fields, path):
    for key in path[:-1]:
        fields = fields[key]
    return fields


def generate_mutations(value):
    yield from (None, True, [value], {}, json.dumps(value))
    if isinstance(value, int):
        yield from (value + 1, value - 1, float(value))
    elif isinstance(value, float):
        yield from (value + 1e-9, -value, int(value), float("nan"))
    elif isinstance(value, str):
        yield from (value[:-1] + "01"[value.endswith("0")], value.upper(), value + " ", "")
    elif isinstance(value, list):
        yield from (value[::-1], value + value[-1:], [*value, 5], [])
    elif isinstance(value, dict):
        yield value | {"note": 1}


def assert_change_detected(write_ledger, lines, height, fields, rehash):
    if rehash:
        fields = fields | {"hash": compute_record_hash(fields)}
    line = encode_json(fields) + b"\n"
    if line != lines[height]:
        error = get_ledger_error(write_ledger([*lines[:height], line, *lines[height + 1 :]]))
        # Genesis is unsigned, so a change that keeps it valid is first detected at block 1.
        names_genesis = rehash and height == 0 and "genesis" in str(error) and error.block <= 1
        assert error.block == height or names_genesis, (error, line)


@pytest.mark.parametrize("rehash", [False, True])
@pytest.mark.parametrize("height", [0, 1])
def test_read_ledger_detects_every_changed_retyped_or_deleted_field(write_ledger, lines, height, rehash):
    assert_change_detected(write_ledger, lines, height, json.loads(lines[height]) | {"note": None}, rehash)
    for path in generate_key_paths(json.loads(lines[height])):
        fields = json.loads(lines[height])
        container = get_container(fields, path)
        for value in generate_mutations(container[path[-1]]):
            container[path[-1]] = value
            assert_change_detected(write_ledger, lines, height, fields, rehash)
        del container[path[-1]]
        assert_change_detected(write_ledger, lines, height, fields, rehash)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.integers(0, 6) | st.floats() | st.text(max_size=4),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=3), children, max_size=2)
    ),
    max_leaves=3,
)


@settings(max_examples=300)
@given(st.integers(0, 3), st.sampled_from(["set", "add", "delete"]), JSON_VALUES, st.booleans(), st.data())
def test_read_ledger_random_change_is_reported_at_its_block(
    write_ledger, lines, height, operation, value, rehash, data
):
    fields = json.loads(lines[height])
    path = data.draw(st.sampled_from(list(generate_key_paths(fields))))
    container = get_container(fields, path)
    if operation == "set":
        container[path[-1]] = value
    elif operation == "delete":
        del container[path[-1]]
    elif isinstance(container, list):
        container.insert(path[-1], value)
    else:
        container["added"] = value
    assume(encode_json(fields) + b"\n" != lines[height])
    assert_change_detected(write_ledger, lines, height, fields, rehash)


@pytest.mark.parametrize(
    ("order", "expected_height"),
    [((0, 2, 1, 3), 1), ((0, 1, 3), 2), ((0, 1, 1, 2), 2), ((1, 2, 3), 0), ((0, 1, 0), 2), ((), 0)],
)
def test_read_ledger_detects_reordered_missing_or_duplicate_blocks(
    write_ledger, lines, order, expected_height
):
    assert get_ledger_error(write_ledger(lines[index] for index in order)).block == expected_height


def test_read_ledger_certified_block_with_wrong_parent_raises(write_ledger, lines, factory):
    error = get_ledger_error(
        write_ledger([*lines[:2], encode_line(factory.certify_block(factory.create_block(2, "e" * 64)))])
    )
    assert str(error) == "block 2: its parent hash is not the hash of the block before it"


def test_read_ledger_block_beyond_planned_rounds_raises(write_ledger, factory):
    assert (
        str(get_ledger_error(write_ledger(factory.create_ledger_lines(round_count=4))))
        == "block 4: genesis plans only 3 rounds"
    )


@pytest.mark.parametrize("block_count", [0, 2])
def test_read_ledger_truncated_between_lines_returns_shorter_ledger(write_ledger, lines, block_count):
    ledger = read_ledger(write_ledger(lines[: block_count + 1]))
    assert (len(ledger), ledger.head.hash) == (block_count, json.loads(lines[block_count])["hash"])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"round":1,"par', "truncated"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "not a JSON object"),
        (b'{"round":2,"round":1}', "a key is repeated"),
        (b'{"round":"1"}', "field round: "),
    ],
    ids=["truncated", "binary", "deeply nested", "list", "duplicate key", "wrong type"],
)
def test_read_ledger_malformed_line_reports_block_and_reason(write_ledger, lines, line, reason):
    error = get_ledger_error(write_ledger([lines[0], line]))
    assert error.block == 1 and reason in error.reason


def test_read_ledger_newer_format_reports_both_versions(write_ledger):
    expected_message = "block 0 (genesis): it has format 2, and this release reads format 1"
    assert str(get_ledger_error(write_ledger([b'{"format":2}']))) == expected_message


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: codecs.BOM_UTF8 + text,
        lambda text: codecs.BOM_UTF8 + b"\r\n" + text.replace(b"\n", b"\r\n \r\n"),
        lambda text: text.rstrip(),
        lambda text: text.replace(b'":', b'": '),
    ],
    ids=["crlf", "bom", "blank lines", "no last newline", "spaces"],
)
def test_read_ledger_reformatted_by_editor_has_same_head(write_ledger, lines, reformat):
    assert read_ledger(write_ledger([reformat(b"".join(lines))])).head.hash == json.loads(lines[-1])["hash"]


def test_read_ledger_does_not_import_torch(write_ledger, lines):
    code = "import sys, swarm.ledger\n"
    code += "print(len(swarm.ledger.read_ledger(sys.argv[1])), 'torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, write_ledger(lines)], text=True)
    assert output.split() == ["3", "False"]
