"""A plain PyTorch loop over the nodes. Arguments: the workload's directory, and a device or thread count."""

import sys

import torch

from peers.workload import Workload


def main(directory: str, device_or_thread_count: str = "cpu") -> None:
    if device_or_thread_count.isdigit():
        torch.set_num_threads(int(device_or_thread_count))
    workload = Workload(directory, "cpu" if device_or_thread_count.isdigit() else device_or_thread_count)
    state = {name: value.clone() for name, value in workload.model.state_dict().items()}
    workload.start_timer()
    for trainers in workload.schedule:
        total = {name: torch.zeros_like(value, dtype=torch.float32) for name, value in state.items()}
        for node_id in trainers:
            workload.model.load_state_dict(state)
            workload.train_node(node_id)
            for name, value in workload.model.state_dict().items():
                total[name].add_(value, alpha=1 / len(trainers))
        if (rate := workload.settings["global_learning_rate"]) != 1:
            for name, _ in workload.model.named_parameters():
                total[name] = state[name].lerp(total[name], rate)
        workload.model.load_state_dict(state := total)
        workload.evaluate_round()
    workload.print_results()


if __name__ == "__main__":
    main(*sys.argv[1:])
