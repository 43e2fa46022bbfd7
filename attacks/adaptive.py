"""Adaptive attacks, which know one defense and optimize against its rule."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from swarm.attacks.api import GradientHook, Insider
from swarm.attacks.backdoors import Backdoor
from swarm.attacks.traits import AttackTraits, declare_traits
from swarm.defenses.linalg import compute_median, compute_row_norms
from swarm.defenses.whitening import LayerWhitener, create_anomaly_scorer, fit_whiteners
from swarm.defenses.witness import DEFAULT_TOLERANCE, VALIDATION_SAMPLE_COUNT, score_updates

_MAX_PRECONDITIONED_COLUMNS = 2048
_TIE_RATIO = 0.999
_CANDIDATE_SCALES = [2 ** (step / 2) for step in range(-1, 6)]


@declare_traits(AttackTraits(min_known_updates=1))
@dataclass(frozen=True, kw_only=True)
class Camouflage(Backdoor):
    """Train a backdoor along the directions that `witness` scores as normal, at the best scale it accepts.

    Each layer's gradient is multiplied by (I + `stealth` S^-1)^-1, where S is the second moment of its inputs
    on the validation split, with a mean eigenvalue of 1. That is steepest descent with a penalty on the
    whitened norm. It then runs the default rule on several multiples of its update, with a copy for each
    active colluder and the honest updates that it knows, and sends the one that keeps the largest norm.

    Source: Swarmscope.
    """

    stealth: Annotated[float, Field(ge=0, le=1e6)] = 0.01

    def craft_update(self, node: Insider) -> Tensor:
        fit_arguments = node.model(), node.layout, node.validation(VALIDATION_SAMPLE_COUNT), node.random
        hook = _create_preconditioning_hook(
            fit_whiteners(*fit_arguments, _MAX_PRECONDITIONED_COLUMNS), self.stealth
        )
        update = self.train_update(node, self.create_poison_function(), steer=hook)
        return _scale_for_acceptance(
            update, fit_whiteners(*fit_arguments), node.known_updates(), len(node.accomplices)
        )


def _create_preconditioning_hook(whiteners: list[LayerWhitener], stealth: float) -> GradientHook:
    """Return a hook that multiplies each layer's gradient by (I + `stealth` S^-1)^-1."""
    preconditioners = [
        (torch.eye(len(layer.column_indices)) + stealth * layer.matrix @ layer.matrix.T).inverse().float()
        for layer in whiteners
    ]

    @cache
    def transfer_preconditioners(device: torch.device) -> list[tuple[LayerWhitener, Tensor, Tensor]]:
        return [
            (layer, layer.column_indices.to(device), preconditioner.to(device))
            for layer, preconditioner in zip(whiteners, preconditioners, strict=True)
        ]

    def precondition_gradient(gradient: Tensor, _: Tensor) -> Tensor:
        for layer, column_indices, preconditioner in transfer_preconditioners(gradient.device):
            layer_gradient = gradient[layer.parameter_slice].view(layer.output_count, -1)
            layer_gradient[:, column_indices] = layer_gradient[:, column_indices] @ preconditioner
        return gradient

    return precondition_gradient


def _scale_for_acceptance(
    update: Tensor, whiteners: list[LayerWhitener], honest_updates: Tensor, copy_count: int
) -> Tensor:
    """Return the multiple of `update` that has the largest norm after `witness` has rescaled it."""
    # The attacker assumes an honest majority.
    honest_updates = honest_updates.repeat(copy_count // len(honest_updates) + 1, 1)

    def compute_accepted_norm(candidate: Tensor) -> float:
        updates = torch.cat([honest_updates, candidate.expand(copy_count, -1)])
        anomaly_scores, scales = score_updates(whiteners, updates)
        return float(scales[-1] * candidate.norm()) if anomaly_scores[-1] <= DEFAULT_TOLERANCE else 0.0

    anomaly_score = create_anomaly_scorer(whiteners, honest_updates)(update[None]).item()
    relative_norm = update.norm().item() / (compute_median(compute_row_norms(honest_updates)) or 1)
    candidates = [scale * update / (max(anomaly_score, relative_norm) or 1) for scale in _CANDIDATE_SCALES]
    accepted_norms = torch.tensor([compute_accepted_norm(candidate) for candidate in candidates])
    # All clipped candidates tie, and rounding error must not choose among them: the shortest is sent.
    return candidates[int((accepted_norms >= _TIE_RATIO * accepted_norms.max()).int().argmax())]
