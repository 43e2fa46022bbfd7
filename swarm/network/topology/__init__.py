"""The graph of nodes and links, and its construction."""
