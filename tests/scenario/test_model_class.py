from torch import nn

import swarm


class LinearModel(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.linear = nn.Linear(shape[-2] * shape[-1], classes)

    def forward(self, inputs):
        return self.linear(inputs.flatten(1))


def test_model_class_requiring_shape_and_classes_is_built_for_the_data():
    scenario = {"rounds": 1, "model": {"kind": LinearModel}, "network": {"nodes": 2}}
    result = swarm.run(scenario, workers=1, cache=False)
    assert result.summary["status"] == "finished"
    assert result.model.linear.weight.shape == (10, 64)
