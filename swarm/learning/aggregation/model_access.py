"""A defense's access to the model and the validation split.

Implements `swarm.defenses.api.Lab`, which documents the public members and fixes their names.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from swarm.config.errors import ScenarioError
from swarm.learning.context import TrainingContext
from swarm.learning.data.dataset import Indices, Samples
from swarm.learning.parameters import Vector
from swarm.learning.training.loop import train_model


class ModelAccess:
    def __init__(
        self,
        context: TrainingContext,
        parent: Vector,
        predict_validation_classes: Callable[[Vector], Indices],
    ) -> None:
        self._context, self._parent = context, parent
        self._predict_validation_classes = predict_validation_classes
        self._parameter_count = context.parameter_layout.parameter_count
        self.layout = context.parameter_layout.parameter_slices

    @property
    def parent(self) -> Tensor:
        return torch.tensor(self._parent[: self._parameter_count])

    @property
    def output_parameters(self) -> list[str]:
        return self._context.output_parameter_names

    @property
    def validation(self) -> tuple[Tensor, Tensor]:
        return self._context.dataset.train.get_batch(self._get_validation_indices())

    def sample(self, count: int) -> Tensor:
        return self._context.dataset.train.get_batch(self._shuffle_validation_indices()[:count])[0]

    def model(self, weights: Tensor) -> nn.Module:
        return self._context.build_loaded_model(self._append_parent_buffers(weights)).eval()

    def _get_hookable_model(self, weights: Tensor) -> nn.Module:
        return self._context.load_model(self._append_parent_buffers(weights)).module.eval()

    @torch.no_grad()
    def logits(self, weights: Tensor, inputs: Tensor) -> Tensor:
        model = self._context.load_model(self._append_parent_buffers(weights))
        model.module.eval()
        return torch.cat([model(batch.clone()) for batch in inputs.split(model.micro_batch_size)])

    def accuracy(self, weights: Tensor) -> float:
        labels = self._context.dataset.train.labels[self._get_validation_indices()]
        return float(
            np.mean(self._predict_validation_classes(self._append_parent_buffers(weights)) == labels)
        )

    def train(self, inputs: Tensor, labels: Tensor) -> Tensor:
        samples = Samples(inputs.detach().numpy(), labels.numpy())
        return self._train_update(self.parent, samples, np.arange(len(samples)))

    def refine(self, weights: Tensor, count: int) -> Tensor:
        batch_size = self._context.training.batch_size
        # A small last batch would take a full, noisy step, with no averaging after it.
        sample_count = count // batch_size * batch_size or count
        indices = np.resize(self._shuffle_validation_indices(), sample_count)
        return self._train_update(weights, self._context.train_samples, indices)

    def _train_update(self, initial_parameters: Tensor, samples: Samples, indices: Indices) -> Tensor:
        context, algorithm = self._context, self._context.client_algorithm
        context.load_model(self._append_parent_buffers(initial_parameters))
        report = train_model(context.training_step, algorithm, samples, indices, context.training)
        trained = context.parameter_layout.read_vector()[: self._parameter_count].to(
            initial_parameters.device
        )
        return algorithm.finish_training(trained - initial_parameters, report.step_count)

    def _shuffle_validation_indices(self) -> Indices:
        indices = self._get_validation_indices()
        shuffled: Indices = indices[torch.randperm(len(indices)).numpy()]
        return shuffled

    def _get_validation_indices(self) -> Indices:
        if not len(self._context.validation_indices):
            raise ScenarioError("data.validation", "leaves no samples, and a defense needs some; raise it")
        return self._context.validation_indices

    def _append_parent_buffers(self, parameters: Tensor) -> Vector:
        vector = self._parent.copy()
        vector[: self._parameter_count] = parameters.detach().cpu().numpy()
        return vector
