import subprocess
import sys
from types import SimpleNamespace

import pytest

from swarm.attacks import Conduct
from swarm.attacks.byzantine import Censor, Equivocate, Silent, Tamper

PEERS = [1, 2, 3, 4, 5]


def create_block(aggregator, senders):
    return SimpleNamespace(aggregator=aggregator, updates=[SimpleNamespace(node=node) for node in senders])


def collect_decisions(conduct):
    """Return the decisions in each role, where node 0 is a colluder and node 3 a victim."""
    forced_votes = [
        conduct.get_forced_vote(create_block(aggregator, senders), {0})
        for aggregator in (0, 1)
        for senders in ([2], [2, 3])
    ]
    return {
        "aggregator": {
            "included_senders": [node for node in PEERS if conduct.includes_update(node)],
            "skips_grace_period": conduct.skips_grace_period,
            "step": conduct.forge_step(2) if conduct.forges_step else 2,
            "proposal_groups": conduct.get_proposal_groups(PEERS),
        },
        "validator": {
            "forced_votes": forced_votes,
            "votes": conduct.plan_votes("b", PEERS),
            "relays_messages": conduct.relays_messages,
        },
    }


HONEST_DECISIONS = {
    "aggregator": {
        "included_senders": PEERS,
        "skips_grace_period": False,
        "step": 2,
        "proposal_groups": [PEERS],
    },
    "validator": {"forced_votes": [None] * 4, "votes": [("b", PEERS)], "relays_messages": True},
}


def test_honest_conduct_follows_the_protocol():
    assert collect_decisions(Conduct()) == HONEST_DECISIONS


@pytest.mark.parametrize("role", ["aggregator", "validator", "both"])
@pytest.mark.parametrize(
    ("attack", "keys", "aggregator_deviations", "validator_deviations"),
    [
        (Tamper, {}, {"step": -20}, {"forced_votes": [True, True, None, None]}),
        (
            Censor,
            {"victims": [3], "patient": False},
            {"included_senders": [1, 2, 4, 5], "skips_grace_period": True},
            {"forced_votes": [True, False, None, False]},
        ),
        (
            Equivocate,
            {},
            {"proposal_groups": [[1, 3, 5], [2, 4]]},
            {"votes": [("b", [1, 3, 5]), (None, [2, 4])]},
        ),
        (Silent, {}, {"proposal_groups": []}, {"votes": [], "relays_messages": False}),
    ],
)
def test_byzantine_behavior_deviates_only_in_its_role(
    attack, keys, aggregator_deviations, validator_deviations, role
):
    deviations = {"aggregator": aggregator_deviations, "validator": validator_deviations}
    expected = {
        name: HONEST_DECISIONS[name] | (deviations[name] if role in (name, "both") else {})
        for name in HONEST_DECISIONS
    }
    assert collect_decisions(attack(role=role, **keys)) == expected


def test_tamper_with_unit_scale_is_rejected():
    with pytest.raises(ValueError, match="publishes the true model"):
        Tamper(scale=1)


def test_byzantine_module_imports_no_torch():
    code = "import sys, swarm.attacks.byzantine; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
