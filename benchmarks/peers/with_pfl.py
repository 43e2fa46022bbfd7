"""pfl-research's federated averaging. Argument: the workload's directory."""

import sys
from itertools import chain

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel

from peers.workload import Workload


def main(directory: str) -> None:
    workload = Workload(directory)
    net, settings, users = workload.model, workload.settings, chain.from_iterable(workload.schedule)
    net.loss = lambda x, y: torch.nn.functional.cross_entropy(net.train()(x), y.long())
    net.metrics = lambda x, y: {"unused": Weighted(0, 1)}  # so that it scores nothing that we do not

    def get_node_dataset(node_id):
        indices = workload.shuffle_shard(node_id)
        return Dataset((workload.x[indices], workload.y[indices]), user_id=str(node_id))

    class EvaluationCallback(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            workload.evaluate_round()
            return False, Metrics()

    model = PyTorchModel(net, workload.create_optimizer, torch.optim.SGD(net.parameters(), 1.0))
    backend = SimulatedBackend(FederatedDataset(get_node_dataset, lambda: next(users)), None)
    training = NNTrainHyperParams(
        local_num_epochs=settings["local_epochs"],
        local_learning_rate=settings["learning_rate"],
        local_batch_size=settings["batch_size"],
    )
    workload.start_timer()
    FederatedAveraging().run(
        NNAlgorithmParams(len(workload.schedule), 10**9, len(workload.schedule[0]), None),
        backend, model, training, NNEvalHyperParams(None), [EvaluationCallback()],
        send_metrics_to_platform=False,
    )  # fmt: skip
    workload.print_results()


if __name__ == "__main__":
    main(*sys.argv[1:])
