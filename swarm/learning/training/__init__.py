"""One node's local training."""
