"""The validator role: collect updates, propose and verify a block, and vote on it. Start at `validator`."""
