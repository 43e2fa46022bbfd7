"""Generates the reference of scenario keys from the code. `make reference` writes it to the docs."""

import re
from collections.abc import Iterator

from pydantic.fields import FieldInfo

from swarm.experiments.catalog import (
    FieldsByKey,
    SectionSpec,
    format_default,
    format_parameters,
    get_fields,
    list_sections,
)
from swarm.scenario.metric_specs import (
    MEMBERSHIP_CONTEXT_METRICS,
    MEMBERSHIP_ESTIMATE_METRICS,
    ROUND_METRICS,
    SUMMARY_METRICS,
    MetricSpecs,
)

_HEADER = """# Scenario reference

Generated from the code by `make reference`. [Scenario files](scenarios.md) explains how to write
one."""


def render_reference() -> str:
    """Return the reference as Markdown."""
    round_fields = [f"`{name}`" for name, spec in ROUND_METRICS.items() if spec.is_expectable]
    blocks = [_HEADER, *(block for section in list_sections() for block in _render_section(section))]
    blocks += [
        "## `[expect]`",
        "These are the fields of `summary.json`. A field that does not apply to a run is null.",
        _render_field_table(SUMMARY_METRICS),
        "A membership inference attack adds `membership.NAME.FIELD`, as means over its attackers and "
        "victims. These fields also have a 95% confidence interval, as `FIELD_low` and `FIELD_high`:",
        _render_field_table(MEMBERSHIP_ESTIMATE_METRICS),
        "These have no interval:",
        _render_field_table(MEMBERSHIP_CONTEXT_METRICS),
        "An expectation over rounds can name " + ", ".join(round_fields) + ".",
    ]
    return "\n\n".join(blocks) + "\n"


def _render_field_table(specs: MetricSpecs) -> str:
    rows = [f"| `{name}` | {spec.description} |" for name, spec in specs.items()]
    return "\n".join(["| Field | Meaning |", "|---|---|", *rows])


def _render_section(section: SectionSpec) -> Iterator[str]:
    table_name, *qualifier = section.name.split(" ")
    toml_header = f"[[{table_name}]]" if section.is_array else f"[{table_name}]"
    yield " ".join([f"## `{toml_header}`", *qualifier]) if table_name else "## Top level"
    yield _render_key_table(get_fields(section.config_model))
    for name, kind in section.kinds.items():
        if kind.is_selected_by_name:
            yield f'### `{section.kind_key} = "{name}"`'
        else:
            yield f"### `{section.kind_key}` as {name}"
        if text_before_doctest := re.sub(r"\n*>>>.*", "", kind.docstring, flags=re.DOTALL):
            yield text_before_doctest
        parameter_fields = section.get_parameter_fields(kind)
        if any(field_info.description for field_info in parameter_fields.values()):
            yield _render_key_table(parameter_fields)
        elif parameter_fields:
            yield "Keys: " + ", ".join(f"`{text}`" for text in format_parameters(section, kind)) + "."


def _render_key_table(fields: FieldsByKey) -> str:
    rows = [
        f"| `{key}` | {_render_default(field_info)} | {field_info.description} |"
        for key, field_info in fields.items()
        if field_info.description
    ]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


def _render_default(field_info: FieldInfo) -> str:
    if field_info.is_required():
        return "required"
    return f"`{default}`" if (default := format_default(field_info)) else ""


if __name__ == "__main__":
    print(render_reference(), end="")
