"""Source inference: which victim has a sample that is known to belong to one of them?"""

import numpy as np

from swarm.attacks.membership.api import Guess, SampleIds, Spy
from swarm.attacks.traits import MembershipTraits, declare_traits


@declare_traits(MembershipTraits(references="unused", supports_groups=False, infers_source=True))
def source(spy: Spy, queries: SampleIds) -> Guess:
    """Predict the victim whose local model, from its last update that the attacker has, has the lowest loss.

    Each loss is relative to that of the model which the update started from, so that updates of different
    rounds are comparable. A victim whose update was never received counts as no change.
    Source: Hu et al., 2021.
    """
    loss_reductions = [
        spy.query_base_model(queries, victim_index).loss - spy.target(queries, victim_index).loss
        for victim_index in range(len(spy.victims))
    ]
    return Guess.from_scores(np.column_stack(loss_reductions), len(spy.victims))
