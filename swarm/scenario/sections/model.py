"""The [model] table."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from swarm.config.base import ConfigModel, PluginConfigModel
from swarm.config.errors import ScenarioError
from swarm.config.plugins import Plugin, PluginRegistry
from swarm.config.units import Bytes

_MODEL_NAMES = ("mlp", "demac_cnn", "mlleaks_cnn", "news_mlp", "resnet18_slim", "resnet18", "resnet50")
MODELS = PluginRegistry(
    "model",
    {name: f"swarm.learning.models.builtin:{name}" for name in _MODEL_NAMES},
    injected_names=("shape", "classes"),
)


class ModelConfig(PluginConfigModel):
    kind: Any = Field(
        "mlp", description="A built-in, a function that builds the model, or `none` for a timing-only run."
    )
    size: Bytes | None = Field(
        None, description="Its size on the network. Default: the size of the state that training changes."
    )
    initial: str | None = Field(None, description="A safetensors file of initial or pretrained weights.")


@dataclass(frozen=True)
class ResolvedModel:
    config: ModelConfig
    builder: Plugin | None
    """None in a timing-only run."""
    initial_path: Path | None = None

    @classmethod
    def from_config(cls, config: ModelConfig, directory: Path) -> Self:
        if isinstance(config.kind, str) and config.kind.strip().lower() == "none":
            ConfigModel.parse_config(
                config.get_raw_parameters(), "model", config.get_keys()
            )  # accepts no key
            config = config.discard_unused_keys("model", "in a timing-only run", "initial")
            if config.size is None:
                raise ScenarioError("model.size", 'is required in a timing-only run; add one such as "45MB"')
            return cls(config, None)
        builder = MODELS.resolve_from_config(config, "kind", "model", directory)
        if config.initial is None:
            return cls(config, builder)
        initial_path = (directory / Path(config.initial).expanduser()).resolve()
        if not initial_path.is_file():
            message = f"there is no file {initial_path}; paths are relative to the scenario"
            raise ScenarioError("model.initial", message)
        return cls(config, builder, initial_path)

    def replace_initial_path(self, path: Path) -> Self:
        return replace(self, initial_path=path)

    def to_dict(self) -> dict[str, Any]:
        values: dict[str, Any] = {"kind": "none"}
        if self.builder:
            values = {"kind": self.builder.reference} | self.builder.serialized_parameters
        values |= self.config.to_dict("kind")
        if self.initial_path:
            values["initial"] = str(self.initial_path)
        return values
