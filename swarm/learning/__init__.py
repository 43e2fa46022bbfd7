"""Learning as a pure function of declared inputs, so that a job can run anywhere, in any order, and once.

The simulation sees only `backends.base.Backend`. `backends.timing` implements it without torch.
`backends.torch_backend` turns each call into `backends.jobs`, which an executor runs on a `TrainingContext`.

The replaceable parts of a round, in the order in which they act:

    tasks.base.Task                                 the loss and the metrics
    training.algorithms.ClientAlgorithm             local training
    training.codecs.UpdateCodec                     what a node sends
    aggregation.server_optimizers.ServerOptimizer   the step from the aggregate to the next global model

`setup.create_training_context` selects them.
"""
