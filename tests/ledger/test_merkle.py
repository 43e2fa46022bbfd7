import json
from base64 import b64decode
from hashlib import sha256

import pytest

from swarm.ledger import InclusionProof, merkle


def test_inclusion_proof_matches_published_vectors(shared):
    cases = json.loads((shared / "vectors" / "merkle-inclusion.json").read_text())
    assert len(cases) == 98
    for case in cases:
        path = tuple(b64decode(part) for part in case["proof"] or ())
        proof = InclusionProof(case["leafIdx"], case["treeSize"], path)
        is_proved = proof.proves(b64decode(case["leafHash"] or ""), b64decode(case["root"] or ""))
        assert is_proved != case["wantErr"], case


def compute_reference_root(items):
    level = [sha256(b"\0" + item).digest() for item in items]
    while len(level) > 1:
        pairs = [level[index : index + 2] for index in range(0, len(level), 2)]
        level = [sha256(b"\1" + b"".join(pair)).digest() if len(pair) == 2 else pair[0] for pair in pairs]
    return level[0]


@pytest.mark.parametrize("leaf_count", [1, 2, 3, 5, 7, 8, 9, 33])
def test_inclusion_proof_verifies_only_its_own_leaf(leaf_count):
    items = [bytes([item]) for item in range(leaf_count)]
    leaves, root = [merkle.hash_leaf(item) for item in items], compute_reference_root(items)
    assert merkle.compute_root(leaves) == root
    for index in range(leaf_count):
        proof = merkle.build_inclusion_proof(leaves, index)
        assert [position for position, leaf in enumerate(leaves) if proof.proves(leaf, root)] == [index]


def test_compute_root_of_empty_tree_is_hash_of_empty_string():
    assert merkle.compute_root([]).hex() == "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"


@pytest.mark.parametrize("index", [-1, 2])
def test_build_inclusion_proof_index_out_of_range_raises(index):
    with pytest.raises(IndexError, match="no leaf"):
        merkle.build_inclusion_proof([bytes(32)] * 2, index)


def test_prove_update_proves_only_updates_in_block(factory):
    block = factory.create_block()
    record, proof = block.prove_update(1)
    assert record.node == 1
    assert proof.proves(record.leaf, bytes.fromhex(block.updates_root))
    with pytest.raises(KeyError, match="no update from node 3"):
        block.prove_update(3)
