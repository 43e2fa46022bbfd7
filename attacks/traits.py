"""Capabilities that attacks and membership inference methods declare. Importing this loads no torch.

    @declare_traits(AttackTraits(min_known_updates=1))
    def ipm(node: Insider) -> Tensor: ...

A declaration describes the code of one function or class. A subclass or a `functools.wraps` wrapper can
replace that code, so it has the default traits, which assume nothing, until it declares its own.
"""

from __future__ import annotations  # evaluating the annotations would load torch

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

_DECLARATION_ATTRIBUTE = "_swarm_traits"


@dataclass(frozen=True, kw_only=True)
class AttackTraits:
    supports_device: bool = False
    """Whether it accepts the result of `Insider.train` on any device, and so does not wait for a GPU."""
    min_known_updates: int | None = None
    """The number of rows that it needs from `Insider.known_updates`: 0 if it reads none, None if unknown."""
    aggregator_only_keys: tuple[str, ...] = ()
    """The keys of a protocol attack that have no effect with `role = "validator"`."""


@dataclass(frozen=True, kw_only=True)
class MembershipTraits:
    references: Literal["unused", "optional", "required"] = "optional"
    """Whether it reads `Spy.references`."""
    fits_on_references: bool = False
    """Whether, given references, it reads none of its own data and queries one model for all victims."""
    supports_groups: bool = True
    """Whether it accepts a `Spy.group_size` above 1."""
    infers_source: bool = False
    """Whether it attributes each query to a victim from the victims' updates, and gets no non-members."""


class _Declaration(NamedTuple):
    owner: object
    traits: AttackTraits | MembershipTraits


class TriggerAttack(ABC):
    """Base class of attacks whose success is measured, such as `swarm.attacks.backdoors.Backdoor`.

    Unlike traits, this capability is inherited.
    """

    target_label: int

    @abstractmethod
    def apply_trigger(self, inputs: Tensor) -> Tensor:
        """Return a copy of the batch `inputs` with the trigger on every sample."""


def declare_traits[Target](traits: AttackTraits | MembershipTraits) -> Callable[[Target], Target]:
    """Return a decorator that attaches `traits` to one function or class."""

    def attach_traits(target: Target) -> Target:
        setattr(target, _DECLARATION_ATTRIBUTE, _Declaration(target, traits))
        return target

    return attach_traits


def get_attack_traits(plugin: object) -> AttackTraits:
    """Return the traits of `plugin`, which is a function, a class or an instance."""
    return _get_traits(plugin, AttackTraits())


def get_membership_traits(plugin: object) -> MembershipTraits:
    """Return the traits of `plugin`, which is a function, a class or an instance."""
    return _get_traits(plugin, MembershipTraits())


def _get_traits[Traits](plugin: object, default: Traits) -> Traits:
    match getattr(plugin, _DECLARATION_ATTRIBUTE, None):
        case _Declaration(owner, traits) if owner is plugin or owner is type(plugin):
            return traits if isinstance(traits, type(default)) else default
    return default
