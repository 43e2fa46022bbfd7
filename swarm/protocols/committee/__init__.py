"""Swarm learning with a rotating committee: one Tendermint instance commits each round's model to a ledger.

`protocol` is the plug-in, and `node` is the entry point of the state machines, which use no clock, network or
tensor. docs/reference/protocol.md numbers the rules that the code cites.
"""
