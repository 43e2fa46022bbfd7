"""What runs in the peers' own environment, which has no Swarmscope. `environment` makes and enters it."""
