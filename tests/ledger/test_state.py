from swarm.ledger.state import ChainState, apply_block, validate_block, validate_entry


def test_chain_state_from_genesis_has_height_zero_and_initial_hashes(factory):
    state = ChainState.from_genesis(factory.validator)
    assert (state.height, state.next_round, state.head_hash) == (0, 1, factory.genesis.hash)
    assert (state.model_hash, state.defense_state_hash) == ("a" * 64, "b" * 64)


def test_apply_block_returns_height_and_hashes_of_block(factory):
    block = factory.create_block(model="1" * 64, state="2" * 64)
    state = apply_block(ChainState.from_genesis(factory.validator), block)
    assert (state.height, state.next_round, state.head_hash) == (1, 2, block.hash)
    assert (state.model_hash, state.defense_state_hash) == ("1" * 64, "2" * 64)


def test_validate_block_accepts_only_child_of_head(factory):
    initial_state, first_block = ChainState.from_genesis(factory.validator), factory.create_block()
    state, second_block = apply_block(initial_state, first_block), factory.create_block(2, first_block.hash)
    assert validate_block(initial_state, first_block) is None
    assert validate_block(state, second_block) is None
    assert "round 2 where round 1 is due" in validate_block(initial_state, second_block)
    assert "round 1 where round 2 is due" in validate_block(state, first_block)
    assert "parent hash" in validate_block(state, factory.create_block(2, "e" * 64))


def test_validate_entry_requires_valid_block_and_certificate(factory):
    state, block = ChainState.from_genesis(factory.validator), factory.create_block()
    entry = factory.certify_block(block)
    assert validate_entry(state, entry) is None
    assert "the quorum is 3" in validate_entry(state, factory.certify_block(block, signers=[]))
    assert "round 2 is due" in validate_entry(apply_block(state, block), entry)
