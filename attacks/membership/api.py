"""The interface of a membership inference method: a function from an attacker's view and queries to a Guess.

def correct(spy: Spy, queries: SampleIds) -> Guess:
    outputs = spy.target(queries)
    is_correct = outputs.logs.argmax(axis=1) == outputs.labels
    return Guess.whether(is_correct, threshold=0.5)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

SampleIds = NDArray[np.int64]
"""Opaque identifiers of samples. Only a `Spy` can resolve them."""
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class ModelOutputs:
    """A model's outputs for some samples, with their true labels."""

    logs: Scores
    """(samples, classes) log-probabilities, which distinguish probabilities that would round to 1."""
    labels: NDArray[np.int64]

    @property
    def probabilities(self) -> Scores:
        return np.exp(self.logs)

    @property
    def loss(self) -> Scores:
        """The cross-entropy of each sample."""
        return -self.logs[np.arange(len(self.labels)), self.labels]

    @property
    def log_odds(self) -> Scores:
        """The log-odds of each sample's true label."""
        is_label = self.labels[:, None] == np.arange(self.logs.shape[1])
        return np.asarray(-self.loss - np.logaddexp.reduce(np.where(is_label, -np.inf, self.logs), axis=1))

    @property
    def entropy(self) -> Scores:
        return np.asarray(-np.sum(self.probabilities * self.logs, axis=1))


@dataclass(frozen=True)
class Guess:
    """The membership predictions for all queries."""

    scores: Scores
    """(queries, victims): higher means more likely a member of that victim. The ROC curve ranks by these."""
    predictions: NDArray[np.int64]
    """For each query, an index into `Spy.victims`, or the number of victims for a non-member."""

    @classmethod
    def whether(cls, scores: NDArray[Any], threshold: float | Scores) -> Self:
        """Return predictions for one victim: a query is a member if its score is above `threshold`."""
        return cls(scores[:, None].astype(np.float64), np.where(scores > threshold, 0, 1))

    @classmethod
    def from_scores(cls, scores: Scores, victim_count: int) -> Self:
        """Predict the column with the highest score. Each victim has one; an extra last one is non-members.

        A victim's resulting score is its margin over the best other column.
        """
        second_best, best = np.sort(scores, axis=1)[:, -2:].T[:, :, None]
        margins = scores - np.where(scores == best, second_best, best)
        return cls(margins[:, :victim_count], scores.argmax(axis=1))


class Spy(Protocol):
    """The attacker's view: its own data and model, what it received, and what the scenario grants."""

    @property
    def victims(self) -> Sequence[int]:
        """The node IDs of the victims."""

    @property
    def has_non_member_queries(self) -> bool:
        """Whether some queries belong to no victim."""

    @property
    def non_members_per_member(self) -> float:
        """The class balance on which the attack is evaluated."""

    @property
    def group_size(self) -> int:
        """Each group of this many consecutive queries has one owner, and gets one prediction."""

    @property
    def random(self) -> np.random.Generator:
        """A random generator, seeded for this attacker."""

    @property
    def own_members(self) -> SampleIds:
        """The attacker's training samples."""

    @property
    def own_non_members(self) -> SampleIds:
        """Samples from the distribution of `own_members` that no node trained on."""

    @property
    def references(self) -> Sequence[SampleIds]:
        """If granted: some members of each victim, followed by some samples that no node trained on."""

    def target(self, samples: SampleIds, victim: int = 0) -> ModelOutputs:
        """Return the outputs of the target model. `victim` is an index into `victims`."""

    def query_shadow_model(self, samples: SampleIds) -> ModelOutputs:
        """Return the outputs of the shadow model, whose members include `own_members`."""

    def query_base_model(self, samples: SampleIds, victim: int = 0) -> ModelOutputs:
        """Return the outputs of the global model that the target was trained from, or of a global target."""

    def query_reference_models(
        self, training_sets: Sequence[SampleIds], samples: SampleIds
    ) -> list[ModelOutputs]:
        """Return the outputs of a new model for each of `training_sets`, which are subsets of `own_members`.

        Each model trains for as many rounds as the attacker has.
        """
