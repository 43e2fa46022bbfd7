"""Reads edge lists and latency matrices from delimited text and workbooks."""
