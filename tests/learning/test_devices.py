"""Without a GPU, a fake device checks that every tensor is moved to where its operation runs."""

import numpy as np
import pytest
import torch
from device_runs import DEVICE_OVERRIDES
from scipy.sparse import csr_matrix
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

import swarm
from swarm.config.errors import ScenarioError
from swarm.learning import context

aten, CPU, FAKE_DEVICE = torch.ops.aten, torch.device("cpu"), torch.device("meta")
CROSS_DEVICE_OPERATIONS = (aten.copy_, aten.index, aten.index_put_, aten._index_put_impl_)


class FakeDeviceTensor(torch.Tensor):
    """Reports another device, and stores its values on the host."""

    @staticmethod
    def __new__(cls, host_tensor):
        self = cls._make_wrapper_subclass(
            cls, host_tensor.shape, host_tensor.stride(), dtype=host_tensor.dtype, device=FAKE_DEVICE
        )
        self.host_tensor = host_tensor
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("used outside FakeDeviceMode")

    def tolist(self):
        return self.host_tensor.tolist()


class FakeDeviceMode(TorchDispatchMode):
    operation_count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, torch.Tensor)]
        device_tensors = [tensor for tensor in tensors if isinstance(tensor, FakeDeviceTensor)]
        target_device = (keywords or {}).get("device") or (FAKE_DEVICE if device_tensors else CPU)
        if not device_tensors and target_device == CPU:
            return operation(*arguments, **keywords or {})
        self.operation_count += 1
        host_tensors = [
            tensor for tensor in tensors if tensor.ndim and not isinstance(tensor, FakeDeviceTensor)
        ]
        indexes_host_tensor = operation.overloadpacket in CROSS_DEVICE_OPERATIONS[1:] and not isinstance(
            arguments[0], FakeDeviceTensor
        )
        if (
            device_tensors
            and host_tensors
            and (indexes_host_tensor or operation.overloadpacket not in CROSS_DEVICE_OPERATIONS)
        ):
            raise RuntimeError(f"{operation} got tensors on two devices")
        host_arguments, host_keywords = tree_map_only(
            FakeDeviceTensor, lambda tensor: tensor.host_tensor, (arguments, keywords or {})
        )
        result = operation(
            *host_arguments, **host_keywords | ({"device": CPU} if "device" in host_keywords else {})
        )
        if host_arguments and result is host_arguments[0]:
            if torch.Tag.inplace_view in operation.tags:  # its shape has changed
                return_and_correct_aliasing(operation, arguments, keywords or {}, arguments[0])
            return arguments[0]
        return (
            tree_map_only(torch.Tensor, FakeDeviceTensor, result) if target_device == FAKE_DEVICE else result
        )


def train_parameters(raw_config, overrides):
    overrides = {"rounds": 1, "network.nodes": 7, "protocol.validators": 1} | overrides
    model = swarm.run(raw_config, overrides, cache=False, workers=1).model
    return torch.nn.utils.parameters_to_vector(model.parameters())


@pytest.mark.parametrize("name", DEVICE_OVERRIDES)
def test_run_on_another_device_matches_cpu_weights(small_scenario, monkeypatch, name):
    expected = train_parameters(small_scenario, DEVICE_OVERRIDES[name])
    monkeypatch.setattr(context, "choose_device", lambda _: FAKE_DEVICE)
    with FakeDeviceMode() as device:
        actual = train_parameters(small_scenario, DEVICE_OVERRIDES[name])
    assert device.operation_count > 100
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


def test_without_gpu_auto_selects_cpu_and_cuda_is_rejected(small_scenario, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    automatic, on_cpu = (
        train_parameters(small_scenario, {"training.device": name}) for name in ("auto", "cpu")
    )
    assert torch.equal(automatic, on_cpu)
    with pytest.raises(ScenarioError, match="finds no GPU"):
        train_parameters(small_scenario, {"training.device": "cuda"})


@pytest.mark.parametrize("name", ["dense", "convolutions", "batch norm"])
def test_bfloat16_step_approximates_float32_step(small_scenario, name):
    initial = train_parameters(
        small_scenario, DEVICE_OVERRIDES[name] | {"training.global_learning_rate": 1e-30}
    )
    exact, rounded = (
        train_parameters(small_scenario, DEVICE_OVERRIDES[name] | {"training.precision": precision}) - initial
        for precision in ("float32", "bfloat16")
    )
    assert not torch.equal(exact, rounded) and torch.cosine_similarity(exact, rounded, dim=0) > 0.95


def test_sparse_samples_train_in_bfloat16(small_scenario):
    def load_sparse_arrays():
        arrays = dict(np.load("small.npz"))
        return arrays | {name: csr_matrix(arrays[name].reshape(-1, 100)) for name in ("x_train", "x_test")}

    sparse = {"data": {"dataset": load_sparse_arrays}, "model": {"kind": "news_mlp"}}
    rounded = train_parameters(small_scenario, sparse | {"training.precision": "bfloat16"})
    torch.testing.assert_close(rounded, train_parameters(small_scenario, sparse), atol=0.01, rtol=0)
