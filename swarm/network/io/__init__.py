"""Reads topologies from files, TopoHub and networkx graphs."""
