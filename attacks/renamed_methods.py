"""Rejects a subclass that overrides a method under its name in an earlier release.

The simulator would never call that override, and would report the base class's results as the attack's.
"""

from collections.abc import Mapping
from types import FunctionType


def reject_renamed_overrides(subclass: type, new_names: Mapping[str, str]) -> None:
    """Raise TypeError if `subclass` defines a key of `new_names` and not the method that replaced it."""
    attributes = vars(subclass)
    for old_name, new_name in new_names.items():
        if old_name not in attributes or new_name in attributes or not hasattr(subclass, new_name):
            continue
        # A constant can override a property. With the old name of a method, it is a scenario key's default.
        is_method = isinstance(attributes[old_name], FunctionType | staticmethod | classmethod)
        if is_method or isinstance(getattr(subclass, new_name), property):
            raise TypeError(f"{subclass.__name__}.{old_name} would never be used; rename it to {new_name}")
