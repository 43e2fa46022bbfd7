"""Test metrics, and the attack-free reference run."""
