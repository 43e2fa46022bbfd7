"""One module for each table of a scenario file.

An `XConfig` is the pydantic model of a table. A `ResolvedX` adds its loaded plug-in and derived values.
"""
