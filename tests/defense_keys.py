"""A changed value for each parameter of each built-in defense, for learning/test_cache_keys.py."""


def create_cases(kind, parameters=None, overrides=None, **changed_values):
    """Return, by parameter, the baseline's overrides, the parameter's key path and its changed value."""
    defenses = [{"kind": kind} | (parameters or {})]
    baseline = {"defenses": defenses, "network.nodes": 7, "rounds": 3} | (overrides or {})
    return {f"{kind}.{key}": (baseline, f"defenses.0.{key}", value) for key, value in changed_values.items()}


SCALED_ATTACK = {"attacks": [{"kind": "model_replacement", "nodes": [0], "scale": 0.001}]}
NON_IID = {"data": {"partition": "dirichlet"}, "network.nodes": 10}
CASES = {
    **create_cases("demac", {"window": 1, "threshold": 100.0}, assumed_attackers=2, window=2),
    **create_cases("demac", {"window": 1, "threshold": 1e-9}, threshold=100.0),
    # With the default window, the gate cannot open before round 16.
    **create_cases("demac", {"gate": False}, {"rounds": 16}, gate=True),
    **create_cases("demac", {"gate": False}, SCALED_ATTACK, prune_rate=0.5, score="observed"),
    **create_cases("rfa", assumed_attackers=2, iterations=1, tolerance=0.5, smoothing=9.0),
    **create_cases("krum", assumed_attackers=2),
    **create_cases("multi_krum", assumed_attackers=2),
    **create_cases("median", assumed_attackers=2),
    **create_cases("trimmed_mean", assumed_attackers=2),
    **create_cases("bulyan", assumed_attackers=0),
    **create_cases("norm_clip", assumed_attackers=2, radius=0.01),
    **create_cases("weak_dp", assumed_attackers=2, radius=0.01, noise=0.1),
    **create_cases("centered_clip", assumed_attackers=2, radius=0.01, iterations=3),
    **create_cases("nnm", assumed_attackers=2),
    **create_cases("dnc", assumed_attackers=2, coordinate_rate=0.002),
    **create_cases("dnc", {"coordinate_rate": 0.002}, repeats=1),
    **create_cases("flame", assumed_attackers=2, noise=0.1),
    **create_cases("fltrust", root_samples=5),
    **create_cases("rlr", None, {"network.nodes": 13}, assumed_attackers=4, threshold=2),
    **create_cases("deepsight", None, NON_IID, assumed_attackers=2, noise_samples=1, suspect_rate=1.0),
    **create_cases("fldetector", {"window": 1}, {"rounds": 8}, assumed_attackers=2, window=5, start=8),
    **create_cases("fldetector", {"window": 1}, {"rounds": 8}, removal="one_round"),
    **create_cases("alignins", assumed_attackers=2, coordinate_rate=1.0, deviations=9.0),
    **create_cases("witness", tolerance=1.0, repair=0.1),
}
# These affect only which scenarios pass validation.
MODEL_INVARIANT_KEYS = {
    f"{kind}.assumed_attackers"
    for kind in (
        "rfa", "median", "norm_clip", "weak_dp", "centered_clip", "flame", "deepsight", "fldetector",
        "alignins",
    )
}  # fmt: skip
