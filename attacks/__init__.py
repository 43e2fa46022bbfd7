"""Poisoning attacks and Byzantine protocol behaviors. Importing this package loads no torch."""

from swarm.attacks.api import Insider, TriggeredUpdate
from swarm.attacks.byzantine import Conduct
from swarm.attacks.traits import AttackTraits, declare_traits

__all__ = ["BUILTINS", "AttackTraits", "Conduct", "Insider", "TriggeredUpdate", "declare_traits"]


BUILTINS = {
    "backdoor": "swarm.attacks.backdoors:Backdoor",
    "model_replacement": "swarm.attacks.backdoors:ModelReplacement",
    "constrain_and_scale": "swarm.attacks.backdoors:ConstrainAndScale",
    "dba": "swarm.attacks.backdoors:Dba",
    "multi_poisoning": "swarm.attacks.backdoors:MultiPoisoning",
    "neurotoxin": "swarm.attacks.backdoors:Neurotoxin",
    "learned_trigger": "swarm.attacks.backdoors:LearnedTrigger",
    "camouflage": "swarm.attacks.adaptive:Camouflage",
    "label_flip": "swarm.attacks.untargeted:label_flip",
    "sign_flip": "swarm.attacks.untargeted:sign_flip",
    "noise": "swarm.attacks.untargeted:noise",
    "non_finite": "swarm.attacks.untargeted:non_finite",
    "free_rider": "swarm.attacks.untargeted:free_rider",
    "alie": "swarm.attacks.model_poisoning:alie",
    "ipm": "swarm.attacks.model_poisoning:ipm",
    "min_max": "swarm.attacks.model_poisoning:min_max",
    "min_sum": "swarm.attacks.model_poisoning:min_sum",
    "fang_trim": "swarm.attacks.model_poisoning:fang_trim",
    "fang_krum": "swarm.attacks.model_poisoning:fang_krum",
    "tamper": "swarm.attacks.byzantine:Tamper",
    "censor": "swarm.attacks.byzantine:Censor",
    "equivocate": "swarm.attacks.byzantine:Equivocate",
    "silent": "swarm.attacks.byzantine:Silent",
}
