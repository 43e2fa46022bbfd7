from dataclasses import dataclass

import pytest

from swarm.attacks import Conduct
from swarm.attacks.backdoors import Backdoor, ModelReplacement


@pytest.mark.parametrize(
    ("base", "old_name", "value", "new_name"),
    [
        (Conduct, "includes", lambda self, sender: False, "includes_update"),
        (Conduct, "helps", False, "relays_messages"),
        (Conduct, "hasty", property(lambda self: True), "skips_grace_period"),
        (Backdoor, "stamp", lambda self, inputs: inputs, "apply_trigger"),
        (ModelReplacement, "factor", lambda self, node: 1.0, "get_scale_factor"),
    ],
)
def test_override_under_an_old_name_raises_an_error_with_the_new_name(base, old_name, value, new_name):
    with pytest.raises(TypeError, match=f"Custom.{old_name} .*rename it to {new_name}"):
        type("Custom", (base,), {old_name: value})


def test_scenario_key_with_the_old_name_of_a_method_is_accepted():
    @dataclass(frozen=True, kw_only=True)
    class Custom(ModelReplacement):
        factor: float = 2.0

    assert Custom(factor=3.0).factor == 3.0


def test_old_name_that_the_base_class_never_had_is_accepted():
    class Custom(Backdoor):
        def factor(self):
            return 2.0

    assert Custom().factor() == 2.0
