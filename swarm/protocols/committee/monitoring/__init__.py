"""Checks, traces and stall diagnosis from a global view of all nodes, which no node has."""
