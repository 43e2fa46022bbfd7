"""Translates the labels that a scenario names into class indices."""

import copy
import inspect
import operator
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from swarm.config.errors import ScenarioError
from swarm.config.plugin_errors import wrap_plugin_errors
from swarm.config.plugins import Plugin
from swarm.config.tabular.categories import is_integer, normalize_value
from swarm.learning.data.description import join_truncated, quote_label
from swarm.scenario.sections.attacks import ResolvedAttack
from swarm.scenario.sections.data import DataConfig


class ClassIndex:
    """Looks up a class by its label as written. If no label is an integer, an integer is the class index."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._class_names = class_names
        self._has_integers = any(map(is_integer, class_names))
        # Labels that differ only in spelling, such as `Aa` and `aa`, match only exactly.
        keys = list(map(normalize_value, class_names))
        key_counts = Counter(keys)
        self._normalized_indices = {key: index for index, key in enumerate(keys) if key_counts[key] == 1}
        self._exact_indices = {name: index for index, name in enumerate(class_names)}

    def find_index(self, label: int | str) -> int | None:
        if isinstance(label, int) and not self._has_integers:
            return label if 0 <= label < len(self._class_names) else None
        return self._exact_indices.get(str(label), self._normalized_indices.get(normalize_value(str(label))))

    def get_index(self, label: int | str, key: str) -> int:
        """Return the class index of `label`, which is the value of the scenario's `key`."""
        if (index := self.find_index(label)) is None:
            choices = join_truncated(list(map(quote_label, self._class_names)))
            if not self._has_integers:
                choices += f", or by index 0 to {len(self._class_names) - 1}"
            raise ScenarioError(key, f"{label!r} is no label: the labels are {choices}; choose one of them")
        return index


def resolve_partition_labels(config: DataConfig, class_index: ClassIndex) -> DataConfig:
    """Return `config` with class indices in place of the labels that `data.classes` lists."""
    if isinstance(config.classes, int):
        return config
    indices = [
        [class_index.get_index(label, "data.classes") for label in labels] for labels in config.classes
    ]
    return config.model_copy(update={"classes": indices})


def resolve_attack_labels(attack: ResolvedAttack, class_index: ClassIndex) -> Plugin:
    """Return the attack's plug-in with class indices in `target_label` and its other `*_label` keys."""
    plugin = attack.plugin
    indices = {
        name: index
        for name, value in plugin.parameters.items()
        if name.endswith("_label")
        and type(value) is int
        and (index := class_index.find_index(value)) is not None
    }
    if not attack.has_trigger:
        return _replace_parameters(plugin, indices)
    with wrap_plugin_errors(attack.key, plugin):
        label = plugin.instance.target_label
        label = label if isinstance(label, str) else operator.index(label)
        target_index = class_index.get_index(label, f"{attack.key}.target_label")
        if "target_label" in plugin.parameters and plugin.parameters["target_label"] == label:
            indices["target_label"] = target_index
        plugin = _replace_parameters(plugin, indices)
        if plugin.instance.target_label == target_index:
            return plugin
        # The plug-in is an object, or its class sets `target_label` without taking it as a parameter.
        if (instance := copy.copy(plugin.instance)) is not plugin.instance:
            with suppress(AttributeError):
                object.__setattr__(instance, "target_label", target_index)
        if instance.target_label != target_index:
            raise ValueError(
                f"its target_label {label!r} is class index {target_index}, and cannot be replaced; "
                "make target_label a parameter or an attribute of a class"
            )
    return replace(
        plugin, target=instance, parameters={} if inspect.isclass(plugin.target) else plugin.parameters
    )


def _replace_parameters(plugin: Plugin, values: dict[str, int]) -> Plugin:
    if all(plugin.parameters[name] == value for name, value in values.items()):
        return plugin
    return plugin.replace_parameters(values)
