"""Introspects the scenario schema and built-in plug-ins, for `swarm list`, the reference and JSON Schema."""

import inspect
from dataclasses import dataclass, field
from typing import Any

from pydantic.fields import FieldInfo

from swarm.config.base import ConfigModel
from swarm.config.plugins import PluginRegistry, create_parameter_model
from swarm.network import TOPOLOGIES
from swarm.network.config import LinkOverride, NetworkSection, NodeOverride
from swarm.scenario import ScenarioFile
from swarm.scenario.overrides import format_toml_value
from swarm.scenario.schema import ScenarioConfig
from swarm.scenario.sections.attacks import ATTACKS, AttackConfig
from swarm.scenario.sections.data import DATASETS, READERS, DataConfig
from swarm.scenario.sections.defenses import DefenseConfig, create_defense_registry
from swarm.scenario.sections.elections import ELECTIONS
from swarm.scenario.sections.faults import FAULTS, FaultConfig
from swarm.scenario.sections.membership import MEMBERSHIP_METHODS, MembershipConfig
from swarm.scenario.sections.model import MODELS, ModelConfig
from swarm.scenario.sections.privacy import PrivacyConfig
from swarm.scenario.sections.protocol import ProtocolSectionConfig
from swarm.scenario.sections.trace import TraceConfig
from swarm.scenario.sections.training import TrainingConfig
from swarm.scenario.shipped import list_shipped_scenarios

FieldsByKey = dict[str, FieldInfo]
MEMBERSHIP_SECTION = "attacks (membership)"


@dataclass(frozen=True)
class KindSpec:
    """One built-in choice of a section, such as the defense `krum`."""

    docstring: str
    parameter_model: type[ConfigModel]
    """Its parameters, which a scenario writes in the same TOML table as the section's keys."""
    is_selected_by_name: bool = True
    """False for a data reader, which the file type selects."""


@dataclass(frozen=True)
class SectionSpec:
    """One TOML table of a scenario. `name` is empty for the top level."""

    name: str
    config_model: type[ConfigModel]
    is_array: bool = False
    kind_key: str | None = None
    """The key that selects one of `kinds`."""
    kinds: dict[str, KindSpec] = field(default_factory=dict)

    def get_parameter_fields(self, kind: KindSpec) -> FieldsByKey:
        """Return the fields that `kind` adds to those of the section."""
        common_fields, kind_fields = get_fields(self.config_model), get_fields(kind.parameter_model)
        return {key: field_info for key, field_info in kind_fields.items() if key not in common_fields}


def list_sections() -> list[SectionSpec]:
    faults = {name: KindSpec(inspect.getdoc(model) or "", model) for name, model in FAULTS.items()}
    readers = {
        f"a path ({name})": kind for name, kind in _load_kinds(READERS, is_selected_by_name=False).items()
    }
    return [
        SectionSpec("", ScenarioConfig),
        SectionSpec("data", DataConfig, False, "dataset", _load_kinds(DATASETS) | readers),
        SectionSpec("model", ModelConfig, False, "kind", _load_kinds(MODELS)),
        SectionSpec("training", TrainingConfig),
        SectionSpec("privacy", PrivacyConfig),
        SectionSpec("trace", TraceConfig),
        SectionSpec("network", NetworkSection, False, "topology", _load_kinds(TOPOLOGIES)),
        SectionSpec("network.node", NodeOverride, True),
        SectionSpec("network.link", LinkOverride, True),
        SectionSpec("protocol", ProtocolSectionConfig, False, "election", _load_kinds(ELECTIONS)),
        SectionSpec("defenses", DefenseConfig, True, "kind", _load_kinds(create_defense_registry())),
        SectionSpec("attacks", AttackConfig, True, "kind", _load_kinds(ATTACKS)),
        SectionSpec(MEMBERSHIP_SECTION, MembershipConfig, True, "method", _load_kinds(MEMBERSHIP_METHODS)),
        SectionSpec("faults", FaultConfig, True, "kind", faults),
    ]


def get_fields(config_model: type[ConfigModel]) -> FieldsByKey:
    """Return the fields of `config_model` by scenario key."""
    return {field_info.alias or name: field_info for name, field_info in config_model.model_fields.items()}


def format_default(field_info: FieldInfo) -> str:
    """Return the default value as TOML, or "" if there is none or it is a 0 that means a derived value."""
    value: Any = field_info.default
    is_derived = value == 0 and (type(value) is int and not _allows_zero(field_info))
    if field_info.is_required() or field_info.default_factory or value is None or is_derived:
        return ""
    return format_toml_value(list(value) if isinstance(value, tuple) else value)


def format_parameters(section: SectionSpec, kind: KindSpec) -> list[str]:
    """Return `key = default`, or only the key, for each parameter of `kind`."""
    return [
        f"{key} = {default}" if (default := format_default(field_info)) else key
        for key, field_info in section.get_parameter_fields(kind).items()
    ]


def print_catalog() -> None:
    print("Scenarios")
    for name, path in list_shipped_scenarios().items():
        print(f"  {name}\n      {ScenarioFile.from_source(path).raw_config.get('description', '')}")
    for section in list_sections():
        if section.kinds:
            print(f"\n{section.name}.{section.kind_key}")
        for name, kind in section.kinds.items():
            parameters = ", ".join(format_parameters(section, kind))
            print(f"  {name} ({parameters})" if parameters else f"  {name}")
            if first_paragraph := " ".join(kind.docstring.split("\n\n")[0].split()):
                print(f"      {first_paragraph}")


def _allows_zero(field_info: FieldInfo) -> bool:
    return any(getattr(constraint, "ge", None) == 0 for constraint in field_info.metadata)


def _load_kinds(registry: PluginRegistry, is_selected_by_name: bool = True) -> dict[str, KindSpec]:
    targets = {name: registry.load_builtin(name) for name in registry.builtins}
    return {
        name: KindSpec(inspect.getdoc(target) or "", create_parameter_model(target), is_selected_by_name)
        for name, target in targets.items()
    }
