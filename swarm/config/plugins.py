"""Plug-ins: functions or classes whose keyword parameters are keys in the scenario file.

The simulator injects a function's leading parameters without defaults, in the order that its registry
documents; the function may omit trailing ones. A class is constructed from its keys, and the instance is
called in the same way. A scenario selects a built-in by name, and a user's plug-in by "file.py:name",
by "module:name" or as an object.
"""

import importlib
import inspect
import re
import types
from annotationlib import Format
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import MISSING, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self, Union, get_args, get_origin, get_type_hints

from pydantic import BeforeValidator, Field, create_model

from swarm.config.base import ConfigModel, PluginConfigModel
from swarm.config.errors import ScenarioError, UnusedKeyError, format_suggestion
from swarm.config.plugin_loader import load_reference
from swarm.config.unused_keys import report_unused_key


@dataclass(frozen=True)
class Plugin:
    name: str
    """A built-in's name, or the name of the user's function or class."""
    reference: str
    """A name that resolves to `target` from any working directory."""
    is_builtin: bool
    target: Any
    parameters: dict[str, Any]
    serialized_parameters: dict[str, Any]
    """The parameters as a scenario file writes them, defaults included."""
    constructor_indices: Mapping[str, int] = field(default_factory=dict)
    """For a class that is called like a function: the index of each injected argument, by parameter name."""

    @cached_property
    def instance(self) -> Any:
        is_constructible = inspect.isclass(self.target) and not self.constructor_indices
        return self.target(**self.parameters) if is_constructible else self.target

    @cached_property
    def _injected_count(self) -> int:
        return len(_get_injected_names(self.instance))

    def __call__(self, *arguments: object) -> Any:
        if self.constructor_indices:
            injected_values = {name: arguments[index] for name, index in self.constructor_indices.items()}
            return self.target(**injected_values, **self.parameters)
        keywords = {} if inspect.isclass(self.target) else self.parameters
        return self.instance(*arguments[: self._injected_count], **keywords)

    def replace_parameters(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with the parameter `values`, whose serialized form must equal their parsed form."""
        serialized_values = {**self.serialized_parameters, **values}
        return replace(
            self,
            parameters={**self.parameters, **values},
            serialized_parameters={
                name: value for name, value in serialized_values.items() if value is not None
            },
        )

    def discard_unused_parameters(self, key_path: str, reasons_by_name: Mapping[str, str]) -> Self:
        """Report the parameters in `reasons_by_name` that differ from their defaults, and reset them."""
        defaults = {}
        for name, reason in reasons_by_name.items():
            default = _get_parameters(self.target)[name].default
            if self.parameters[name] != default:
                report_unused_key(UnusedKeyError(f"{key_path}.{name}", f"has no effect {reason}; remove it"))
                defaults[name] = default
        return self.replace_parameters(defaults) if defaults else self


@dataclass(frozen=True)
class PluginRegistry:
    """The plug-ins of one type, such as attacks."""

    label: str
    builtins: Mapping[str, str]
    """A "module:name" reference for each built-in, so that only the selected ones are imported."""
    suggested_names: tuple[str, ...] = ()
    """Names that other code resolves, offered as corrections."""
    injected_names: tuple[str, ...] = ()
    """The injected arguments, in order, if a class's constructor may also require them by these names."""

    def resolve_plugin(
        self, kind: object, raw_parameters: dict[str, Any], key_path: str, kind_key: str, directory: Path,
        suggested_keys: Iterable[str] = (),
    ) -> Plugin:  # fmt: skip
        """Load `kind`, the value of `kind_key` in the table at `key_path`, and validate `raw_parameters`."""
        is_builtin = isinstance(kind, str) and kind.strip().lower() in self.builtins
        if is_builtin:
            name = reference = str(kind).strip().lower()
            target = self.load_builtin(name)
        else:
            name, reference, target = self._load_user_plugin(kind, directory, f"{key_path}.{kind_key}")
        constructor_indices = {}
        if inspect.isclass(target):
            constructor_indices = self._get_constructor_indices(target, raw_parameters)
        elif not is_builtin:
            for injected_name in _get_injected_names(target):
                if injected_name in raw_parameters:
                    hint = f"to set it here, give it a default in {name}, or put `*` before it"
                    raise ScenarioError(f"{key_path}.{injected_name}", f"is filled by the simulator; {hint}")
        model = create_parameter_model(target, constructor_indices)
        config = model.parse_config(raw_parameters, key_path, suggested_keys)
        parameters = {info.alias or "": getattr(config, key) for key, info in model.model_fields.items()}
        serialized_parameters = {
            key: list(value) if isinstance(value, tuple) else value for key, value in config.to_dict().items()
        }
        plugin = Plugin(
            name, reference, is_builtin, target, parameters, serialized_parameters, constructor_indices
        )
        try:
            _ = plugin.instance
        except ValueError as error:
            raise ScenarioError(key_path, str(error)) from None
        return plugin

    def resolve_from_config(
        self, config: PluginConfigModel, kind_key: str, key_path: str, directory: Path
    ) -> Plugin:
        """Return the plug-in that `config` selects. No key that `config` sets may shadow a parameter."""
        kind, keys = getattr(config, kind_key), config.get_keys()
        plugin = self.resolve_plugin(kind, config.get_raw_parameters(), key_path, kind_key, directory, keys)
        for key in config.model_dump(exclude_defaults=True, include=set(keys) - {kind_key}):
            if key in plugin.parameters:
                message = f"is one of Swarmscope's own keys, so it cannot reach {plugin.name}"
                raise ScenarioError(f"{key_path}.{key}", f"{message}; rename that parameter")
        return plugin

    def load_builtin(self, name: str) -> Any:
        module_name, _, attribute = self.builtins[name].partition(":")
        return getattr(importlib.import_module(module_name), attribute)

    def _load_user_plugin(self, kind: object, directory: Path, key: str) -> tuple[str, str, Any]:
        """Return the plug-in's name, reference and target."""
        if isinstance(kind, str) and is_plugin_reference(kind):
            target, reference = load_reference(kind, directory, key)
            return kind.rpartition(":")[2], reference, target
        if callable(kind):
            name = getattr(kind, "__name__", type(kind).__name__)
            return name, f"{kind.__module__}:{name}", kind
        if isinstance(kind, str) and kind.endswith(".py"):
            raise ScenarioError(key, f'name the function or class too, as in "{kind}:name"')
        hint = format_suggestion(kind, [*self.builtins, *self.suggested_names])
        raise ScenarioError(key, f"unknown {self.label} {kind!r}; {hint}")

    def _get_constructor_indices(self, target: type, raw_parameters: Mapping[str, Any]) -> dict[str, int]:
        """Return the `injected_names` that `target` requires and `raw_parameters` omits, with indices."""
        parameters, explicit_names = _get_parameters(target), {key.lower() for key in raw_parameters}
        return {
            name: index
            for index, name in enumerate(self.injected_names)
            if name in parameters
            and parameters[name].default is inspect.Parameter.empty
            and name not in explicit_names
        }


def is_plugin_reference(text: str) -> bool:
    """Return whether `text` has the form "file.py:name" or "module:name"."""
    return re.fullmatch(r"(.+\.py|[\w.]+):\w+", text) is not None


def create_parameter_model(
    target: Callable[..., Any], constructor_names: Collection[str] = ()
) -> type[ConfigModel]:
    """Return a model of the keys that `target` accepts. A class's `constructor_names` are injected."""
    injected_names = constructor_names if inspect.isclass(target) else _get_injected_names(target)
    fields: dict[str, Any] = {
        # The aliases keep a key such as `copy` from clashing with the model's methods.
        f"key_{name}": (_get_type(target, parameter), Field(_get_default(target, parameter), alias=name))
        for name, parameter in _get_parameters(target).items()
        if name not in injected_names
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    return create_model("Parameters", __base__=ConfigModel, **fields)


def _get_parameters(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(target, annotation_format=Format.FORWARDREF).parameters


def _get_injected_names(function: Callable[..., Any]) -> list[str]:
    return [
        name
        for name, parameter in _get_parameters(function).items()
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD and parameter.default is parameter.empty
    ]


def _get_type(target: Any, parameter: inspect.Parameter) -> Any:
    """Resolve one annotation at a time, so that an unresolvable one leaves the other parameters checked."""
    if parameter.annotation is parameter.empty:
        return Any
    namespace = getattr(inspect.unwrap(target), "__globals__", None)
    if namespace is None:
        namespace = getattr(inspect.getmodule(target), "__dict__", {})
    annotated_object = types.SimpleNamespace(__annotations__={"key": parameter.annotation})
    try:
        type_hint = get_type_hints(annotated_object, namespace, include_extras=True)["key"]
    except AttributeError, NameError, SyntaxError, TypeError:
        return Any
    if _accepts_container(type_hint, tuple) and not _accepts_container(type_hint, list):
        return Annotated[type_hint, BeforeValidator(_convert_list_to_tuple)]  # TOML has no tuples
    return type_hint


def _accepts_container(type_hint: Any, container_type: type) -> bool:
    origin = get_origin(type_hint) or type_hint
    if origin in (Annotated, types.UnionType, Union):
        return any(_accepts_container(branch, container_type) for branch in get_args(type_hint))
    return origin is container_type


def _convert_list_to_tuple(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value


def _get_default(target: Any, parameter: inspect.Parameter) -> Any:
    dataclass_field = getattr(target, "__dataclass_fields__", {}).get(parameter.name)
    if inspect.isclass(target) and dataclass_field and dataclass_field.default_factory is not MISSING:
        return dataclass_field.default_factory()
    return ... if parameter.default is parameter.empty else parameter.default
