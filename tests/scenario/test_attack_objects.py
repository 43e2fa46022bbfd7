import pytest

import swarm
from swarm.attacks.backdoors import Backdoor


@pytest.mark.parametrize(("poison_rate", "expected_count"), [(0, 0), (0.5, 1)])
def test_backdoor_object_counts_as_poisoning_only_with_a_positive_rate(poison_rate, expected_count):
    attack = {"kind": Backdoor(poison_rate=poison_rate), "nodes": [0]}
    result = swarm.run({"rounds": 1, "network": {"nodes": 3}, "attacks": [attack]}, workers=1)
    assert result.updates.poisoned.sum() == expected_count
