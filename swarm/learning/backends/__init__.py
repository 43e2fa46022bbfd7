"""Executes training, aggregation and evaluation: for timing only, on the CPU or on a GPU."""
