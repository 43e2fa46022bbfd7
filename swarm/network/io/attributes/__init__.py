"""Parses the attributes of nodes and links into properties with units."""
