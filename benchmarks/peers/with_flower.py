"""Flower's simulation runtime, with a Ray actor on each core. Argument: the workload's directory.

It has one virtual node for each trainer of a round, which takes that round's shard.
"""

import sys
from functools import cache

from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from peers.workload import Workload

load_workload = cache(Workload)


def main(directory: str) -> None:
    client, server, workload = ClientApp(), ServerApp(), Workload(directory)
    trainer_count = len(workload.schedule[0])

    @client.train()
    def train_client(message, context):
        # An actor keeps a module between calls, but not a closure.
        from peers.with_flower import load_workload

        local_workload, round_number = load_workload(directory), message.content["config"]["server-round"]
        local_workload.model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        local_workload.train_node(
            local_workload.schedule[round_number - 1][context.node_config["partition-id"]]
        )
        reply = {
            "arrays": ArrayRecord(local_workload.model.state_dict()),
            "metrics": MetricRecord({"num-examples": 1}),
        }
        return Message(RecordDict(reply), reply_to=message)

    def evaluate_model(round_number, arrays):
        workload.model.load_state_dict(arrays.to_torch_state_dict())
        workload.evaluate_round() if round_number else workload.start_timer()

    @server.main()
    def run_server(grid, context):
        strategy = FedAvg(
            fraction_evaluate=0.0, min_train_nodes=trainer_count, min_available_nodes=trainer_count
        )
        strategy.start(
            grid, ArrayRecord(workload.model.state_dict()), len(workload.schedule), evaluate_fn=evaluate_model
        )

    ray = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": ray}
    run_simulation(server, client, trainer_count, backend_config=resources)
    workload.print_results()


if __name__ == "__main__":
    main(*sys.argv[1:])
