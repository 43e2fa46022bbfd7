import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import cloudpickle
import pytest

from swarm import attacks, defenses
from swarm.config.errors import ScenarioError
from swarm.config.plugins import PluginRegistry

REGISTRY = PluginRegistry("attack", attacks.BUILTINS)
PLUGIN_SOURCE = """
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from torch import Tensor

def times(value: Tensor, *, factor: int = 2) -> Tensor:
    return value * factor
"""


def resolve_plugin(kind, directory=Path(), registry=REGISTRY, **raw_parameters):
    return registry.resolve_plugin(kind, raw_parameters, "attacks.0", "kind", directory, ["nodes"])


@pytest.fixture
def plugin_directory(tmp_path):
    (tmp_path / "custom.py").write_text(PLUGIN_SOURCE)
    (tmp_path / "broken.py").write_text("1 / 0")
    return tmp_path


def test_resolve_plugin_builtin_name_in_any_case_serializes_defaults():
    plugin = resolve_plugin(" Tamper", scale=3)
    assert (plugin.name, plugin.reference, plugin.is_builtin) == ("tamper", "tamper", True)
    assert plugin.serialized_parameters == {"role": "both", "scale": 3.0}
    assert plugin.instance.forge_step(2) == 6


@pytest.mark.parametrize("kind", [*attacks.BUILTINS, *defenses.BUILTINS.values()])
def test_serialized_parameters_of_every_builtin_round_trip(kind):
    serialized_parameters = resolve_plugin(
        kind, **({"victims": [1]} if kind == "censor" else {})
    ).serialized_parameters
    toml_parameters = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in serialized_parameters.items()
    }
    assert resolve_plugin(kind, **toml_parameters).serialized_parameters == toml_parameters


def test_resolve_plugin_relative_file_returns_absolute_reference(plugin_directory):
    plugin = resolve_plugin("custom.py:times", plugin_directory, factor=3)
    assert (plugin.name, plugin.is_builtin, plugin(5, "unused context")) == ("times", False, 15)
    assert resolve_plugin(plugin.reference)(5) == 10


def test_resolve_plugin_edited_file_is_reloaded(plugin_directory):
    original_plugin = resolve_plugin("custom.py:times", plugin_directory)
    (plugin_directory / "custom.py").write_text(PLUGIN_SOURCE.replace("* factor", "+ factor"))
    assert (original_plugin(5), resolve_plugin("custom.py:times", plugin_directory)(5)) == (10, 7)


def test_plugin_from_file_runs_in_process_that_cannot_import_it(plugin_directory):
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(21))"
    plugin = cloudpickle.dumps(resolve_plugin("custom.py:times", plugin_directory))
    assert subprocess.check_output([sys.executable, "-c", code], input=plugin).strip() == b"42"


def test_plugin_file_with_lazy_imports_can_be_pickled(plugin_directory):
    (plugin_directory / "sibling.py").write_text("HALF = 0.5")
    imports = "lazy import sibling\nlazy from colorsys import rgb_to_hsv\n"
    (plugin_directory / "lazy_imports.py").write_text(
        imports + "def value(x): return rgb_to_hsv(x, 0, 0)[2] * sibling.HALF"
    )
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(4))"
    plugin = cloudpickle.dumps(resolve_plugin("lazy_imports.py:value", plugin_directory))
    assert subprocess.check_output([sys.executable, "-c", code], input=plugin).strip() == b"2.0"


def test_resolve_plugin_module_reference_is_imported():
    assert resolve_plugin("textwrap:wrap", width=3)("ab cd") == ["ab", "cd"]


@dataclass
class Shift:
    by: int
    extra: list[int] = field(default_factory=lambda: [100])

    def __call__(self, value):
        return value + self.by + sum(self.extra)


def test_plugin_class_is_constructed_from_keys_then_called():
    plugin = resolve_plugin(Shift, by=2)
    assert (plugin(1, "unused"), plugin.serialized_parameters) == (103, {"by": 2, "extra": [100]})


class ShapedModel:
    def __init__(self, shape, classes, hidden: int = 4):
        self.arguments = shape, classes, hidden


@pytest.mark.parametrize(
    ("raw_parameters", "expected"),
    [({}, ((8, 8), 10, 4)), ({"hidden": 2}, ((8, 8), 10, 2)), ({"classes": 3}, ((8, 8), 3, 4))],
)
def test_plugin_class_requiring_injected_names_receives_arguments(raw_parameters, expected):
    registry = PluginRegistry("model", {}, injected_names=("shape", "classes"))
    assert resolve_plugin(ShapedModel, registry=registry, **raw_parameters)((8, 8), 10).arguments == expected


def test_plugin_callable_object_is_called_directly():
    assert resolve_plugin(Shift(2, []))(1) == 3


def test_plugin_parameters_named_like_model_attributes_are_passed():
    def custom_plugin(*, copy=0, keys=0, model_config=0, n=0, N=0):
        return copy, keys, model_config, n, N

    assert resolve_plugin(custom_plugin, copy=1, keys=2, model_config=3, n=4, N=5)() == (1, 2, 3, 4, 5)


def test_plugin_tuple_parameter_accepts_toml_list():
    def custom_plugin(*, widths: tuple[int, ...] | None = None):
        return widths

    assert resolve_plugin(custom_plugin, widths=[8, 4])() == (8, 4)


def test_plugin_unresolvable_annotation_leaves_other_parameters_checked(plugin_directory):
    with pytest.raises(ScenarioError, match=r"attacks\.0\.factor: cannot be '3'"):
        resolve_plugin("custom.py:times", plugin_directory, factor="3")


@pytest.mark.parametrize(
    ("kind", "raw_parameters", "key", "message"),
    [
        ("backdor", {}, ".kind", "unknown attack 'backdor'; did you mean 'backdoor'?"),
        (7, {}, ".kind", "unknown attack 7; choose from backdoor"),
        ("custom.py", {}, ".kind", '"custom.py:name"'),
        ("absent.py:times", {}, ".kind", "paths are relative to the scenario"),
        ("custom.py:time", {}, ".kind", "defines no 'time'; did you mean 'times'?"),
        ("broken.py:times", {}, ".kind", "ZeroDivisionError"),
        ("no_such_module:times", {}, ".kind", "ModuleNotFoundError"),
        ("tamper", {"scales": 2}, ".scales", "did you mean 'scale'?"),
        ("tamper", {"node": 2}, ".node", "did you mean 'nodes'?"),
        ("tamper", {"scale": 1}, "", "publishes the true model"),
        ("censor", {}, ".victims", "is required"),
        ("backdoor", {"poison_rate": 30}, ".poison_rate", "less than or equal to 1"),
        ("model_replacement", {"scale": 0}, ".scale", "greater than 0"),
        ("model_replacement", {"decay_at": [0.5, 2]}, ".decay_at.1", "less than or equal to 1"),
        (lambda updates, radius: updates, {"radius": 1}, ".radius", "put `*` before it"),
    ],
)
def test_resolve_plugin_invalid_input_names_key_and_hint(
    plugin_directory, kind, raw_parameters, key, message
):
    with pytest.raises(ScenarioError) as exception_info:
        resolve_plugin(kind, plugin_directory, **raw_parameters)
    assert exception_info.value.key == "attacks.0" + key
    assert message in exception_info.value.message
