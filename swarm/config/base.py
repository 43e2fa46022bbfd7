"""Strict pydantic models of TOML tables. A validation failure becomes one `ScenarioError`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from swarm.config.errors import ScenarioError, UnusedKeyError, format_suggestion
from swarm.config.unused_keys import collect_unused_keys, report_unused_key

Fraction = Annotated[float, Field(ge=0, le=1)]
CaseInsensitive = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
NodeRef = int | str
"""A node's ID or name."""


class ConfigModel(BaseModel):
    """A TOML table with case-insensitive keys. A field that holds another table is a `NestedConfig`."""

    model_config = ConfigDict(
        frozen=True, strict=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True
    )

    @classmethod
    def get_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def parse_config(cls, raw_config: object, key_path: str, suggested_keys: Iterable[str] = ()) -> Self:
        """Validate the table at `key_path`. `suggested_keys` are extra corrections for an unknown key."""
        values = cls._discard_unknown_keys(raw_config, key_path, suggested_keys)
        return NestedConfig.validate_config(values, cls.model_validate).get_value(key_path)

    @classmethod
    def parse_with_parameters(cls, raw_config: object, key_path: str) -> tuple[Self, dict[str, Any]]:
        """Return the validated declared keys, and the remaining keys, which are a plug-in's parameters."""
        keys = cls.get_keys()
        parameters = normalize_keys(raw_config, keys, key_path)
        declared_values = {key: parameters.pop(key) for key in keys if key in parameters}
        return cls.parse_config(declared_values, key_path), parameters

    def discard_unused_keys(self, key_path: str, reason: str, *field_names: str) -> Self:
        """Report those of `field_names` that are set explicitly, and return a copy in which they are unset.

        `reason` completes the sentence "has no effect ...".
        """
        defaults = {}
        for name in field_names:
            if name in self.model_fields_set:
                field = type(self).model_fields[name]
                key = join_key_path(key_path, field.alias or name)
                report_unused_key(UnusedKeyError(key, f"has no effect {reason}; remove it"))
                defaults[name] = field.get_default(call_default_factory=True)
        config = self.model_copy(update=defaults)
        config.model_fields_set.difference_update(defaults)
        return config

    def to_dict(self, *excluded_fields: str) -> dict[str, Any]:
        """Return the declared keys as a scenario file writes them, defaults included."""
        field_names = set(type(self).model_fields).difference(excluded_fields)
        return self.model_dump(by_alias=True, exclude_none=True, include=field_names)

    @classmethod
    def _discard_unknown_keys(
        cls, raw_config: object, key_path: str, suggested_keys: Iterable[str] = ()
    ) -> dict[str, Any]:
        keys = cls.get_keys()
        values = normalize_keys(raw_config, keys, key_path)
        if cls.model_config["extra"] == "allow":
            return values
        choices = [*keys, *suggested_keys]
        for key in [key for key in values if key not in keys]:
            message = f"unknown key; {format_suggestion(key, choices)}"
            report_unused_key(UnusedKeyError(join_key_path(key_path, key), message))
            del values[key]
        return values

    @model_validator(mode="wrap")
    @classmethod
    def _validate_table(cls, raw_config: object, validate_fields: Callable[[object], Self]) -> Self:
        """Key paths in the errors are relative to this table."""
        if isinstance(raw_config, cls):
            return raw_config
        values = cls._discard_unknown_keys(raw_config, "")
        try:
            return validate_fields(values)
        except ValidationError as error:
            raise _convert_validation_error(error, values) from None


class PluginConfigModel(ConfigModel):
    """A table that selects a plug-in. Its undeclared keys are the plug-in's parameters."""

    model_config = ConfigDict(extra="allow")

    def get_raw_parameters(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class NestedConfig[Value]:
    """A field that pydantic validates as `Value`, and whose errors are deferred until `get_value`.

    A table that a run does not use, such as [trace] in a timing-only run, therefore cannot fail it, and
    errors surface in the order in which the tables depend on each other.
    """

    # Not a dataclass: pydantic would ignore `__get_pydantic_core_schema__` on a generic one.
    def __init__(
        self,
        raw_config: object,
        result: Value | ScenarioError,
        unused_key_errors: Sequence[UnusedKeyError] = (),
    ) -> None:
        self.raw_config, self._result, self._unused_key_errors = raw_config, result, unused_key_errors

    @staticmethod
    def validate_config[Result](
        raw_config: object, validator: Callable[[object], Result]
    ) -> NestedConfig[Result]:
        with collect_unused_keys() as unused_key_errors:
            try:
                return NestedConfig(raw_config, validator(raw_config), unused_key_errors)
            except ValidationError as error:
                cause = error.errors()[0].get("ctx", {}).get("error")
                if not isinstance(cause, ScenarioError):
                    cause = _convert_validation_error(error, raw_config)
                return NestedConfig[Result](raw_config, cause, unused_key_errors)

    def get_value(self, key_path: str) -> Value:
        """Report the unknown keys under `key_path`, then return the value or raise its validation error."""
        for error in self._unused_key_errors:
            report_unused_key(UnusedKeyError(join_key_path(key_path, error.key), error.message))
        if isinstance(self._result, ScenarioError):
            raise ScenarioError(join_key_path(key_path, self._result.key), self._result.message)
        return self._result

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        value_schema = handler.generate_schema(get_args(source)[0])
        return core_schema.no_info_wrap_validator_function(cls.validate_config, value_schema)


def list_nested_tables[Table](
    array: NestedConfig[list[NestedConfig[Table]]], key_path: str
) -> list[tuple[str, NestedConfig[Table]]]:
    """Return `iterate_tables` of a nested TOML array."""
    key_paths = {table_path for table_path, _ in iterate_tables(array.raw_config, key_path)}
    tables = iterate_tables(array.get_value(key_path), key_path)
    return [(table_path, table) for table_path, table in tables if table_path in key_paths]


def iterate_tables(tables: object, key_path: str) -> Iterator[tuple[str, Any]]:
    """Return each table of a TOML array with its key path. A table that an override removed is None."""
    if not isinstance(tables, list):
        raise ScenarioError(key_path, f"must be a list of tables; write each under [[{key_path}]]")
    return (
        (join_key_path(key_path, index), table) for index, table in enumerate(tables) if table is not None
    )


def join_key_path(*parts: object) -> str:
    return ".".join(str(part) for part in parts if part != "")


def normalize_keys(raw_config: object, known_keys: Iterable[str], key_path: str) -> dict[str, Any]:
    """Return a copy of `raw_config` in which case variants of `known_keys` have their declared spelling."""
    if not isinstance(raw_config, dict):
        raise ScenarioError(key_path, f"must be a table of keys and values, not {raw_config!r}")
    exact_keys = list(known_keys)
    keys_by_lowercase = {key.lower(): key for key in exact_keys}
    values: dict[str, Any] = {}
    for raw_key, value in raw_config.items():
        key = raw_key if raw_key in exact_keys else keys_by_lowercase.get(str(raw_key).lower(), str(raw_key))
        if key in values:
            raise ScenarioError(join_key_path(key_path, key), "is given twice; keep one")
        values[key] = value
    return values


def _convert_validation_error(error: ValidationError, raw_config: object) -> ScenarioError:
    """Return the error of the first invalid field, with a key path relative to `raw_config`."""
    all_details = error.errors()
    field_details = [detail for detail in all_details if detail["loc"][:1] == all_details[0]["loc"][:1]]
    # A union reports one error for each branch. A branch that passed the type check is the most specific.
    value_details = [detail for detail in field_details if not detail["type"].endswith("_type")]
    detail = max(value_details or field_details, key=lambda detail: len(detail["loc"]))
    key_path = _get_key_path(raw_config, detail["loc"])
    if detail["type"] == "missing":
        return ScenarioError(join_key_path(key_path, detail["loc"][-1]), "is required; add it")
    if detail["type"] == "extra_forbidden":
        return ScenarioError(key_path, "unknown key; remove it")
    if detail["type"] == "literal_error":
        choices = re.findall(r"'(.*?)'", expected := detail["ctx"]["expected"])
        hint = format_suggestion(detail["input"], choices) if choices else f"it should be {expected}"
    elif detail["type"] == "value_error":
        hint = str(detail["ctx"]["error"])
    else:
        # If no branch of a union accepted the type, list every branch.
        branch_details = [other for other in field_details if other["loc"][:-1] == detail["loc"][:-1]]
        messages = [detail["msg"]] if value_details else [other["msg"] for other in branch_details]
        hint = " or ".join(dict.fromkeys(messages))
        hint = hint.replace(" or Input should be a valid", " or").replace(" or Input should be", " or")
        hint = hint.replace("Input should", "it should").replace("a valid ", "of type ")
    return ScenarioError(key_path, f"cannot be {detail['input']!r:.80}: {hint}" if detail["loc"] else hint)


def _get_key_path(value: Any, location: Iterable[int | str]) -> str:
    """Return a pydantic error `location` within `value` as a key path, without its union branch labels."""
    key_path = ""
    for part in location:
        if part in (range(len(value)) if isinstance(value, list) else value if type(value) is dict else ()):
            key_path, value = join_key_path(key_path, part), value[part]
    return key_path
