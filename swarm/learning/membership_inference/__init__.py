"""Evaluates membership inference attacks.

`sampling` draws the queries, `view` implements the attacker's view, `metrics` scores the predictions,
and `runner` runs an attack and its control.
"""
