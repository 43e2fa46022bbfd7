"""Cache keys. A false hit is the worst possible bug here, so a key errs toward covering too much.

A job that runs a user's code has no key, because that code may import or read anything.
"""

import hashlib
import os
import platform
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from swarm.config.plugins import Plugin
from swarm.fingerprint import compute_source_digest
from swarm.kernels import describe_kernels
from swarm.learning.backends.device import describe_device
from swarm.learning.backends.jobs import PredictJob, QueryJob, RetrainJob, TrainJob
from swarm.learning.backends.node_view import AttackSpec
from swarm.learning.context import TrainingContext
from swarm.ledger.encoding import compute_digest

# These [training] keys select the trainers, set simulated times or apply only during aggregation.
_NON_LOCAL_KEYS = ("trainers_per_round", "global_learning_rate", "weights", "samples_per_second", "duration")
_KERNEL_VARIABLE_PREFIXES = ("ATEN_CPU", "MKL_CBWR", "MKL_ENABLE", "ONEDNN_", "DNNL_")
_CPUINFO_FIELDS = ("vendor_id", "model", "flags", "Features", "CPU part", "cache size")


class CacheKeys:
    """Each `compute_` method returns a job's key, or None if the job must not be cached.

    Its digest argument identifies the job's input vector.
    """

    def __init__(self, context: TrainingContext) -> None:
        """`model.initial` is in every key, since a vector's hash does not cover the frozen weights."""
        self._context = context
        opacus_version = version("opacus") if context.privacy and context.privacy.kind == "dp_sgd" else None
        arithmetic = [
            _compute_platform_digest(), describe_kernels(), opacus_version, describe_device(context.device),
            context.training.precision,
        ]  # fmt: skip
        weights_file_digest = hashlib.sha256(context.initial_weights_file or b"").hexdigest()
        model = [_describe_plugin(context.model_builder), weights_file_digest, repr(context.task)]
        self._run_digest = compute_digest([arithmetic, context.dataset.compute_digest(), context.seed, model])

    def compute_training_key(self, job: TrainJob, parent_digest: str) -> str | None:
        context, attack = self._context, job.attack
        plugin = context.attacks[attack.key] if attack else None
        attack_inputs = attack and self._describe_attack_inputs(attack, job.round_number)
        local_training = self._describe_local_training(context.get_shard(job.node_id, job.round_number))
        return self._compute_key(
            plugin, "training", parent_digest, job.node_id, job.round_number, local_training, attack_inputs
        )

    def compute_prediction_key(self, job: PredictJob, model_digest: str) -> str | None:
        """A built-in trigger is its mask and its pattern, so attacks that share those share predictions."""
        context = self._context
        plugin = context.attacks[job.attack_key] if job.attack_key else None
        if plugin and not plugin.is_builtin:
            return None
        mask = plugin and _hash_array(plugin.instance.get_trigger_mask(context.probe_inputs).numpy())
        indices = _hash_array(context.validation_indices) if job.split == "validation" else None
        pattern = None if job.trigger_pattern is None else _hash_array(job.trigger_pattern)
        return self._compute_key(None, job.split, model_digest, indices, job.start, job.stop, mask, pattern)

    def compute_retraining_key(self, job: RetrainJob, parent_digest: str) -> str | None:
        local_training = self._describe_local_training(job.indices)
        return self._compute_key(None, "retraining", parent_digest, job.round_count, local_training)

    def compute_query_key(self, job: QueryJob, model_digest: str) -> str | None:
        return self._compute_key(None, "query", model_digest, _hash_array(job.indices))

    def _describe_local_training(self, indices: np.ndarray) -> object:
        context = self._context
        return [
            context.training.to_dict("device", *_NON_LOCAL_KEYS),
            context.privacy and context.privacy.to_dict("delta"),
            repr(context.client_algorithm),
            repr(context.codec),
            _hash_array(indices),
        ]

    def _describe_attack_inputs(self, attack: AttackSpec, round_number: int) -> object:
        """Cover all that the attacker may read. Its index among the scenario's attacks has no effect."""
        context = self._context
        shards = [
            [_hash_array(context.shards[node_id]), _hash_array(context.get_shard(node_id, round_number))]
            for node_id in (*attack.colluders, *attack.known_nodes)
        ]
        return [asdict(attack) | {"key": None}, shards, _hash_array(context.validation_indices)]

    def _compute_key(self, attack_plugin: Plugin | None, *job_inputs: object) -> str | None:
        if not self._context.model_builder.is_builtin or (attack_plugin and not attack_plugin.is_builtin):
            return None
        return compute_digest(
            [self._run_digest, attack_plugin and _describe_plugin(attack_plugin), *job_inputs]
        )


def _describe_plugin(plugin: Plugin) -> object:
    return [plugin.name, plugin.serialized_parameters] if plugin.is_builtin else None


def _hash_array(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


@cache
def _compute_platform_digest() -> str:
    """Cover this package's source, the numerical libraries, and all that selects their kernels."""
    variables = {
        name: value for name, value in os.environ.items() if name.startswith(_KERNEL_VARIABLE_PREFIXES)
    }
    libraries = [str(torch.__version__), torch.__config__.show(), np.__version__]
    return compute_digest(
        [compute_source_digest(), libraries, platform.libc_ver(), _describe_cpu(), variables]
    )


def _describe_cpu() -> list[str]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().split("\n\n")[0].splitlines() if cpuinfo.exists() else []
    relevant_lines = [line for line in lines if line.startswith(_CPUINFO_FIELDS)]
    return [platform.machine(), *(relevant_lines or [platform.node()])]
