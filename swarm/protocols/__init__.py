"""Training protocols. `base` defines a node, and `plugin` defines what the simulation needs of a protocol."""
