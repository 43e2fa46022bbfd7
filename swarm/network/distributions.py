"""Parameters that are constant, or are sampled for each node or link.

Each distribution is a quantile function with a bounded range, so the worst case is known without sampling.
"""

import math
from statistics import NormalDist
from typing import Annotated, Any, Literal, cast

from pydantic import Field

from swarm.config.base import CaseInsensitive, ConfigModel, join_key_path
from swarm.config.errors import ScenarioError

_LOGNORMAL_TAIL_PROBABILITY = 0.001


class Distribution(ConfigModel):
    def compute_quantile(self, probability: float) -> float:
        """Return the inverse CDF at `probability`, from 0 (the minimum) to 1 (the maximum)."""
        raise NotImplementedError

    @property
    def is_random(self) -> bool:
        return self.compute_quantile(0) != self.compute_quantile(1)

    def to_toml_value(self) -> object:
        return self.to_dict()


class Constant[Value: float](Distribution):
    value: Value

    def compute_quantile(self, probability: float) -> float:
        return self.value

    def to_toml_value(self) -> object:
        return self.to_dict()["value"]


class Uniform[Value: float](Distribution):
    distribution: str = "uniform"
    low: Value
    high: Value

    def compute_quantile(self, probability: float) -> float:
        return self.low + probability * (self.high - self.low)


class Lognormal[Value: float](Distribution):
    distribution: str = "lognormal"
    median: Value
    sigma: Annotated[float, Field(ge=0, le=3)] = 0.5

    def compute_quantile(self, probability: float) -> float:
        truncated = _LOGNORMAL_TAIL_PROBABILITY + probability * (1 - 2 * _LOGNORMAL_TAIL_PROBABILITY)
        return self.median * math.exp(self.sigma * NormalDist().inv_cdf(truncated))


class Choice[Value: float](Distribution):
    distribution: str = "choice"
    values: Annotated[list[Value], Field(min_length=1)]

    def compute_quantile(self, probability: float) -> float:
        return sorted(self.values)[min(int(probability * len(self.values)), len(self.values) - 1)]


class _DistributionSelector(ConfigModel):
    distribution: Annotated[Literal["uniform", "lognormal", "choice"], CaseInsensitive]


def _get_distribution_class(kind: str, value_type: object) -> type[Distribution]:
    generic: Any = {"constant": Constant, "uniform": Uniform, "lognormal": Lognormal, "choice": Choice}[kind]
    return cast(type[Distribution], generic[value_type])


def parse_distribution(raw_value: object, value_type: object, key_path: str) -> Distribution:
    """Parse one value of the annotated type `value_type`, or a table with a distribution of such values."""
    if isinstance(raw_value, list):
        hint = 'to sample from a list, write { distribution = "choice", values = [...] }'
        raise ScenarioError(key_path, hint)
    if isinstance(raw_value, dict):
        selector, parameters = _DistributionSelector.parse_with_parameters(raw_value, key_path)
        distribution_class = _get_distribution_class(selector.distribution, value_type)
        distribution = distribution_class.parse_config(parameters, key_path)
        if distribution.compute_quantile(0) > distribution.compute_quantile(1):
            raise ScenarioError(join_key_path(key_path, "low"), "is greater than `high`; swap them")
        return distribution
    try:
        return _get_distribution_class("constant", value_type).parse_config({"value": raw_value}, key_path)
    except ScenarioError as error:
        raise ScenarioError(key_path, error.message) from None
