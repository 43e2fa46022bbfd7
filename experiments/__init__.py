"""The command line, sweeps, reports, the pytest plug-in and the shipped scenarios."""
