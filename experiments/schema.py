"""Builds a JSON Schema of scenario files, for editors. `swarm check` is the authoritative validation."""

from typing import Any

from swarm.config.base import ConfigModel
from swarm.experiments.catalog import (
    MEMBERSHIP_SECTION,
    SectionSpec,
    format_default,
    get_fields,
    list_sections,
)
from swarm.scenario.metric_specs import SUMMARY_METRICS

JsonSchema = dict[str, Any]


def build_json_schema() -> JsonSchema:
    schemas = {section.name: _build_section_schema(section) for section in list_sections()}
    root_schema, membership_schema = schemas.pop(""), schemas.pop(MEMBERSHIP_SECTION)["items"]
    is_membership = {"properties": {"kind": {"const": "membership"}}, "required": ["kind"]}
    attack_schema = schemas["attacks"]["items"]
    schemas["attacks"]["items"] = {"if": is_membership, "then": membership_schema, "else": attack_schema}
    for name, schema in schemas.items():
        parent_name, _, key = name.rpartition(".")
        (schemas[parent_name] if parent_name else root_schema)["properties"][key] = schema
    summary_properties = {field: {"description": spec.description} for field, spec in SUMMARY_METRICS.items()}
    root_schema["properties"] |= {
        "expect": {"type": "object", "properties": summary_properties},
        "sweep": {"type": "object", "additionalProperties": {"type": ["array", "object"]}},
        "cases": {"type": "array", "items": {"type": "object", "required": ["name"]}},
        "marks": {"type": "array", "items": {"type": "string"}},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Swarmscope scenario",
    } | root_schema


def _build_section_schema(section: SectionSpec) -> JsonSchema:
    schema = _build_model_schema(section.config_model)
    # A user's plug-in adds arbitrary keys, so the set of keys is closed only for a built-in.
    schema["additionalProperties"] = bool(section.kinds)
    if kind_key := section.kind_key:
        kinds = {name: kind for name, kind in section.kinds.items() if kind.is_selected_by_name}
        schema["properties"][kind_key] |= {"anyOf": [{"enum": list(kinds)}, {"type": "string"}]}
        common_fields = get_fields(section.config_model)
        schema["allOf"] = [
            {
                "if": {"properties": {kind_key: {"const": name}}}
                | ({} if name == common_fields[kind_key].default else {"required": [kind_key]}),
                "then": _build_model_schema(kind.parameter_model)
                | {"propertyNames": {"enum": list(common_fields | get_fields(kind.parameter_model))}},
            }
            for name, kind in kinds.items()
        ]
    return {"type": "array", "items": schema} if section.is_array else schema


def _build_model_schema(config_model: type[ConfigModel]) -> JsonSchema:
    schema = config_model.model_json_schema()
    for key, field_info in get_fields(config_model).items():
        schema["properties"][key].pop("title", None)
        if not format_default(field_info):
            schema["properties"][key].pop("default", None)
    return {keyword: schema[keyword] for keyword in ("type", "properties", "required") if keyword in schema}
