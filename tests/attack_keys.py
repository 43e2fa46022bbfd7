"""A changed value for each key of each built-in poisoning attack, for learning/test_cache_keys.py."""


def create_cases(kind, **changed_values):
    """Return (base overrides, key path, changed value) for each key, by test ID."""
    overrides = {"attacks": [{"kind": kind, "nodes": [0, 1]}], "training.local_epochs": 2}
    return {f"{kind}.{key}": (overrides, f"attacks.0.{key}", value) for key, value in changed_values.items()}


BACKDOOR_VALUES = {
    "target_label": 1,
    "poison_rate": 0.2,
    "trigger": [[5, 5], [5, 6], [6, 5], [6, 6]],
    "trigger_shape": "square",
    "trigger_size": 5,
    "trigger_position": "top_right",
    "local_epochs": 3,
    "learning_rate": 0.01,
}
CASES = {
    **create_cases("backdoor", **BACKDOOR_VALUES),
    **create_cases("model_replacement", **BACKDOOR_VALUES, scale=7.0, decay_at=[0.9]),
    **create_cases("constrain_and_scale", **BACKDOOR_VALUES, scale=7.0, decay_at=[0.9], beta=0.3),
    **create_cases("dba", **BACKDOOR_VALUES, scale=7.0, decay_at=[0.9], parts=2),
    **create_cases("multi_poisoning", **BACKDOOR_VALUES, scale=7.0, decay_at=[0.9]),
    **create_cases("neurotoxin", **BACKDOOR_VALUES, scale=7.0, keep=0.5, mask_data="own"),
    **create_cases("learned_trigger", **BACKDOOR_VALUES, scale=7.0, steps=2, step_size=0.001, samples=2),
    **create_cases("camouflage", **BACKDOOR_VALUES, stealth=9.0),
    **create_cases("sign_flip", scale=3.0),
    **create_cases("noise", std=0.1),
    **create_cases("non_finite", value="inf"),
    **create_cases("free_rider", std=0.1),
    **create_cases("alie", z=0.5),
    **create_cases("ipm", epsilon=0.1),
    **create_cases("min_max", direction="std"),
    **create_cases("min_sum", direction="sign"),
    # Two known updates are equally far from their mean, so the bounds differ only with three.
    "min_sum.bound": ({"attacks": [{"kind": "min_sum", "nodes": [0, 1, 2]}]}, "attacks.0.bound", "max"),
}
MODEL_INVARIANT_KEYS = set()
"""Keys whose change does not affect the trained model."""
