"""The loss and the metrics of each learning task."""
