"""A scenario's learning as every peer gets it: the same shards, schedule, model and first weights."""

import json
import time
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn

EVALUATION_BATCH_SIZE = 64  # the fastest for the convolutional models; the MLP's is larger


class Workload:
    def __init__(self, directory: str, device: str = "cpu") -> None:
        self.device, self.settings = device, json.loads(Path(directory, "settings.json").read_text())
        arrays = {
            name: torch.from_numpy(array) for name, array in np.load(Path(directory, "data.npz")).items()
        }
        self.x, self.x_test = (arrays[name].to(device) / 255 for name in ("x", "x_test"))
        self.y, self.y_test = (arrays[name].to(device) for name in ("y", "y_test"))
        # DeMAC's round also scores the validation split, for its gate, and the test set with the trigger.
        self.extra_inputs = []
        if "trigger" in arrays:
            triggered = self.x_test.masked_fill(arrays["trigger"].to(device), 1.0)
            self.extra_inputs = [self.x[arrays["validation"].to(device)], triggered]
        precision = self.settings["precision"]
        self.autocast = nullcontext
        if precision == "bfloat16":
            self.autocast = partial(torch.autocast, device, torch.bfloat16)
        for backend in (torch.backends.cudnn.conv, torch.backends.cuda.matmul):
            backend.fp32_precision = "ieee"
        self.schedule = arrays["schedule"].tolist()
        self.shards = {
            int(name[6:]): indices for name, indices in arrays.items() if name.startswith("shard_")
        }
        self.model = MODELS[self.settings["model"].rpartition(":")[2]]()
        nn.utils.vector_to_parameters(arrays["parameters"], self.model.parameters())
        self.model.to(device)
        self._round_end_times, self._accuracy = [time.perf_counter()], None
        torch.manual_seed(1)

    def create_optimizer(self, parameters, lr=None):
        return torch.optim.SGD(parameters, self.settings["learning_rate"], self.settings["momentum"])

    def shuffle_shard(self, node_id: int):
        indices = self.shards[node_id]
        return indices[torch.randperm(len(indices))].to(self.device)

    def train_node(self, node_id: int) -> None:
        optimizer = self.create_optimizer(self.model.train().parameters())
        for _ in range(self.settings["local_epochs"]):
            for batch in self.shuffle_shard(node_id).split(self.settings["batch_size"]):
                optimizer.zero_grad()
                with self.autocast():
                    loss = nn.functional.cross_entropy(self.model(self.x[batch]), self.y[batch])
                loss.backward()
                optimizer.step()

    def start_timer(self) -> None:
        self._round_end_times = [time.perf_counter()]

    @torch.no_grad()
    def evaluate_round(self) -> None:
        """Evaluate the whole test set, and record the end of the round."""
        size = EVALUATION_BATCH_SIZE if self.device == "cpu" and self.settings["model"] != "mlp" else 1024
        self.model.eval()
        with self.autocast():
            for inputs in (*self.extra_inputs, self.x_test):
                classes = torch.cat([self.model(images).argmax(dim=1) for images in inputs.split(size)])
        self._accuracy = (classes == self.y_test).double().mean().item()
        self._round_end_times.append(time.perf_counter())

    def print_results(self) -> None:
        rounds = [end - start for start, end in pairwise(self._round_end_times)]
        print(json.dumps({"rounds": rounds, "accuracy": self._accuracy}), flush=True)


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))


def demac_cnn():
    return nn.Sequential(
        nn.Conv2d(1, 30, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(30, 5, 3), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(125, 100), nn.ReLU(), nn.Linear(100, 10),
    )  # fmt: skip


def build_conv_bn(inputs, outputs, size, stride):
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]


class ResidualBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        first, second = build_conv_bn(inputs, outputs, 3, stride), build_conv_bn(outputs, outputs, 3, 1)
        self.body = nn.Sequential(*first, nn.ReLU(inplace=True), *second)
        self.shortcut = nn.Sequential(*(build_conv_bn(inputs, outputs, 1, stride) if stride > 1 else []))

    def forward(self, x):
        return (self.body(x) + self.shortcut(x)).relu_()


def resnet18_slim():
    blocks = [ResidualBlock(*widths) for widths in pairwise((32, 32, 32, 64, 64, 128, 128, 256, 256))]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10)
    return nn.Sequential(*build_conv_bn(3, 32, 3, 1), nn.ReLU(), *blocks, *head)


class UserNet(nn.Module):
    """A model with functional calls in `forward`, as users often write one, so no fused kernel applies."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 12, 5), nn.Conv2d(12, 24, 5)
        self.hidden, self.last = nn.Linear(384, 60), nn.Linear(60, 10)

    def forward(self, x):
        for convolution in (self.first, self.second):
            x = nn.functional.max_pool2d(convolution(x).relu(), 2)
        return self.last(self.hidden(x.flatten(1)).relu())


def build_user_sequential(shape, classes):
    """Return `UserNet` as an `nn.Sequential`."""
    net, pooled = UserNet(), (nn.ReLU(), nn.MaxPool2d(2))
    return nn.Sequential(
        net.first, *deepcopy(pooled), net.second, *pooled, nn.Flatten(), net.hidden, nn.ReLU(), net.last
    )


MODELS = {build.__name__: build for build in (mlp, demac_cnn, resnet18_slim, UserNet)}
