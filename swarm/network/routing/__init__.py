"""Routes between nodes, and bounds on their delays."""
