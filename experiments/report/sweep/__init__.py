"""The sweep report and its initial selection of metrics."""
