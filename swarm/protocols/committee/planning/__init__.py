"""Values that follow from the scenario and the healthy network: round plans, timeouts and risks."""
