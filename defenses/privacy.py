"""Differential privacy mechanisms that a node applies to its own training, and their privacy accounting."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn
lazy from opacus import GradSampleModule
lazy from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent
lazy from opacus.optimizers import DPOptimizer
lazy from scipy.optimize import brentq
lazy from scipy.special import log_ndtr

from swarm.defenses.linalg import clip_rows

_RDP_ORDERS = [1 + tenths / 10 for tenths in range(1, 100)] + [*range(11, 64), 128, 256, 512, 1024]


def count_poisson_steps(sample_count: int, batch_size: int) -> int:
    """Return the steps per epoch. Its reciprocal is the probability that a step includes a given sample."""
    return math.ceil(sample_count / batch_size)


@contextmanager
def create_dp_sgd_step(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    clip_norm: float,
    noise_multiplier: float,
    expected_batch_size: float,
) -> Iterator[Callable[[Tensor, Tensor], float]]:
    """Yield a function that runs one DP-SGD step (Abadi et al., 2016) on a batch and returns its summed loss.

    After a step, each parameter's `grad` is the noisy gradient.
    """
    grad_sample_model = GradSampleModule(model)
    dp_optimizer = DPOptimizer(
        optimizer,
        noise_multiplier=noise_multiplier,
        max_grad_norm=clip_norm,
        expected_batch_size=expected_batch_size,
    )

    def run_step(inputs: Tensor, labels: Tensor) -> float:
        dp_optimizer.zero_grad(set_to_none=True)
        if not len(labels):  # many models reject an empty batch, whose step consists of noise only
            for parameter in dp_optimizer.params:
                parameter.grad_sample = parameter.new_zeros(0, *parameter.shape)
            dp_optimizer.step()
            return 0.0
        loss_sum = nn.functional.cross_entropy(grad_sample_model(inputs), labels, reduction="sum")
        (loss_sum / len(labels)).backward()
        dp_optimizer.step()
        return loss_sum.item()

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Full backward hook")  # the inputs need no gradient
        yield run_step


@cache
def compute_dp_sgd_epsilon(
    noise_multiplier: float, steps_per_epoch: int, epoch_count: int, delta: float
) -> float:
    """Return epsilon for adding or removing one sample, by Opacus's Rényi accountant."""
    step_count, sample_rate = steps_per_epoch * epoch_count, 1 / steps_per_epoch
    rdp = compute_rdp(q=sample_rate, noise_multiplier=noise_multiplier, steps=step_count, orders=_RDP_ORDERS)
    return max(0.0, float(get_privacy_spent(orders=_RDP_ORDERS, rdp=rdp, delta=delta)[0]))


def privatize_update(update: Tensor, clip_norm: float, noise_multiplier: float) -> Tensor:
    """Clip `update`, and add Gaussian noise of standard deviation `noise_multiplier` x `clip_norm`."""
    return clip_rows(update[None], clip_norm)[0] + noise_multiplier * clip_norm * torch.randn(update.shape)


def compute_noisy_update_epsilon(noise_multiplier: float, update_count: int, delta: float) -> float:
    """Return epsilon for any change to a node's data, which moves an update by at most twice the clip norm.

    Gaussian mechanisms compose into one, whose exact privacy curve is in Balle and Wang (2018).
    """
    mu = 2 * math.sqrt(update_count) / noise_multiplier  # sensitivity over standard deviation

    def compute_excess_delta(epsilon: float) -> float:
        first_log_cdf, second_log_cdf = log_ndtr(mu / 2 - epsilon / mu), log_ndtr(-mu / 2 - epsilon / mu)
        return math.exp(first_log_cdf) - math.exp(min(0.0, epsilon + second_log_cdf)) - delta

    return 0.0 if compute_excess_delta(0) <= 0 else float(brentq(compute_excess_delta, 0, mu * (mu + 20)))
