"""From a round's updates to the next global model."""
