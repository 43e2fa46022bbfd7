"""A run's output directory: writing it during the simulation, reading it back and verifying it."""
