"""Membership inference: a node trains honestly, and predicts whether a victim trained on each query."""

from swarm.attacks.membership.api import Guess, ModelOutputs, Spy
from swarm.attacks.traits import MembershipTraits, declare_traits

__all__ = ["METHODS", "Guess", "MembershipTraits", "ModelOutputs", "Spy", "declare_traits"]

METHODS = {
    "shadow": "swarm.attacks.membership.shadow:shadow",
    "confidence": "swarm.attacks.membership.threshold:confidence",
    "entropy": "swarm.attacks.membership.threshold:entropy",
    "modified_entropy": "swarm.attacks.membership.threshold:modified_entropy",
    "loss": "swarm.attacks.membership.threshold:loss",
    "differential_1": "swarm.attacks.membership.differential:differential_1",
    "differential_2": "swarm.attacks.membership.differential:differential_2",
    "lira": "swarm.attacks.membership.likelihood_ratio:lira",
    "rmia": "swarm.attacks.membership.likelihood_ratio:rmia",
    "source": "swarm.attacks.membership.source:source",
}
