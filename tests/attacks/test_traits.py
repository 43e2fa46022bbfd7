import functools
import inspect

import cloudpickle
import pytest

from swarm.attacks import BUILTINS, AttackTraits, Conduct, declare_traits
from swarm.attacks.backdoors import Backdoor
from swarm.attacks.membership import METHODS, MembershipTraits
from swarm.attacks.model_poisoning import alie
from swarm.attacks.traits import TriggerAttack, get_attack_traits, get_membership_traits
from swarm.scenario.sections.attacks import ATTACKS
from swarm.scenario.sections.membership import MEMBERSHIP_METHODS


@pytest.mark.parametrize("name", BUILTINS)
def test_builtin_poisoning_attack_declares_its_known_updates(name):
    attack = ATTACKS.load_builtin(name)
    is_protocol_attack = inspect.isclass(attack) and issubclass(attack, Conduct)
    assert (get_attack_traits(attack).min_known_updates is None) == is_protocol_attack


@pytest.mark.parametrize("name", METHODS)
def test_builtin_membership_method_declares_traits(name):
    assert get_membership_traits(MEMBERSHIP_METHODS.load_builtin(name)) != MembershipTraits()


def test_instance_has_the_traits_of_its_class():
    assert get_attack_traits(Backdoor()) == AttackTraits(supports_device=True, min_known_updates=0)


def test_subclass_inherits_the_trigger_but_no_traits():
    class CustomBackdoor(Backdoor):
        pass

    assert get_attack_traits(CustomBackdoor) == get_attack_traits(CustomBackdoor()) == AttackTraits()
    assert isinstance(CustomBackdoor(), TriggerAttack)


def test_wrapper_inherits_no_traits():
    wrapper = functools.wraps(alie)(lambda node: node.train())
    assert get_attack_traits(alie).min_known_updates == 2
    assert get_attack_traits(wrapper) == AttackTraits()


def test_declared_traits_survive_pickling_by_value():
    traits = AttackTraits(min_known_updates=3)

    @declare_traits(traits)
    class CustomBackdoor(Backdoor):
        pass

    for plugin in (CustomBackdoor, declare_traits(traits)(lambda node: node.train())):
        assert get_attack_traits(cloudpickle.loads(cloudpickle.dumps(plugin))) == traits
    assert get_attack_traits(Backdoor).min_known_updates == 0


def test_traits_of_another_plugin_type_are_ignored():
    assert get_membership_traits(alie) == MembershipTraits()
