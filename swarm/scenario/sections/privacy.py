"""The [privacy] table: the differential privacy mechanism that honest nodes apply."""

from importlib.util import find_spec
from typing import Annotated, Literal

from pydantic import Field

from swarm.config.base import CaseInsensitive, ConfigModel
from swarm.config.errors import ScenarioError


class PrivacyConfig(ConfigModel):
    kind: Annotated[Literal["dp_sgd", "noisy_update"], CaseInsensitive] = Field(
        "dp_sgd", description="Clip and add noise to the per-sample gradients, or to the whole update."
    )
    clip: float = Field(1.0, ge=1e-9, le=1e9, description="The maximum L2 norm of a gradient or update.")
    noise: float = Field(
        1.0, ge=0, le=1e6, description="The noise's standard deviation, as a multiple of `clip`."
    )
    delta: float = Field(1e-5, ge=1e-30, lt=1, description="The δ at which each node's ε is reported.")

    def validate_dependencies(self) -> None:
        if self.kind == "dp_sgd" and not find_spec("opacus"):
            raise ScenarioError("privacy.kind", "dp_sgd needs Opacus; install the extra `swarmscope[opacus]`")
