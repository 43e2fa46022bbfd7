"""The [data] table: the data set, and its partition among the nodes."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from swarm.config.base import CaseInsensitive, PluginConfigModel
from swarm.config.errors import ScenarioError, format_suggestion
from swarm.config.plugins import Plugin, PluginRegistry, is_plugin_reference
from swarm.config.tabular.categories import normalize_value
from swarm.config.tabular.table_file import TABLE_SUFFIXES, TableFile
from swarm.config.tabular.workbook import WORKBOOK_SUFFIXES
from swarm.network import Topology
from swarm.scenario.sections.image_layout import ImageListing

_DATASET_NAMES = ("digits", "mnist", "fashion_mnist", "cifar10", "cifar100", "news")
DATASETS = PluginRegistry(
    "data set", {name: f"swarm.learning.data.builtin:{name}" for name in _DATASET_NAMES}
)
READERS = PluginRegistry(
    "kind of data file",
    {
        "npz": "swarm.learning.data.npz:read_npz",
        "table": "swarm.learning.data.tabular:read_table",
        "images": "swarm.learning.data.image_directory:read_images",
    },
)
_READER_BY_SUFFIX = {".npz": "npz"} | dict.fromkeys(TABLE_SUFFIXES, "table")
_PARTITION_KEYS = ("partition", "alpha", "classes", "shares", "samples_per_node", "node_test")
_UNUSED_KEYS_BY_PARTITION = {"iid": ("alpha", "classes"), "dirichlet": ("classes",), "labels": ("alpha",)}
_SITE_KEYS = ("label", "site", "sheet", "categories", "missing_values")


class MissingDataError(ScenarioError):
    """The scenario is valid, but its data set is unavailable on this machine."""


class DataConfig(PluginConfigModel):
    dataset: Any = Field("digits", description="A built-in, a path, or a function that returns the arrays.")
    partition: Annotated[Literal["iid", "dirichlet", "labels"], CaseInsensitive] = Field(
        "iid", description="How the training samples are partitioned among the nodes."
    )
    alpha: float = Field(
        0.5, gt=0, le=1e6, description="For `dirichlet`: the concentration. Smaller is more non-IID."
    )
    classes: Annotated[int, Field(ge=1)] | list[Annotated[list[int | str], Field(min_length=1)]] = Field(
        2, description="For `labels`: the number of classes per node, or a list of labels for each node."
    )
    shares: list[Annotated[float, Field(gt=0)]] | None = Field(
        None, description="For `labels`: the nodes' relative sizes. Default: a class is split equally."
    )
    node_test: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Pool all samples, and hold out this fraction of each node's shard for testing.",
    )
    validation: float = Field(
        0.1, ge=0, lt=1, description="The fraction of the training data held out for defenses."
    )
    samples_per_node: int | None = Field(
        None, ge=1, description="Use only this many samples per node, on average."
    )
    test_samples: int | None = Field(
        None, ge=1, description="Evaluate models on only this many test samples, drawn by the seed."
    )


@dataclass(frozen=True)
class ResolvedData:
    config: DataConfig
    loader: Plugin
    path: Path | None
    sites: tuple[str, ...] = ()
    """The values in a table's site column, or an image directory's sites, sorted."""

    @classmethod
    def from_config(cls, config: DataConfig, directory: Path) -> Self:
        path = _resolve_path(config.dataset, directory)
        if path:
            reader_config = config.model_copy(update={"dataset": _select_reader(path)})
            loader = READERS.resolve_from_config(reader_config, "dataset", "data", directory)
        else:
            loader = DATASETS.resolve_from_config(config, "dataset", "data", directory)
        if config.partition != "dirichlet":
            config = config.discard_unused_keys("data", 'unless partition = "dirichlet"', "alpha")
        if config.partition != "labels":
            config = config.discard_unused_keys("data", 'unless partition = "labels"', "classes", "shares")
        sites: tuple[str, ...] = ()
        if path and path.is_dir():
            if sites := ImageListing.from_directory(path, loader.parameters["layout"]).site_names:
                reason = "beside a directory for each site"
                config = config.discard_unused_keys("data", reason, *_PARTITION_KEYS)
        elif path and loader.parameters.get("site") is not None:
            reason = "beside data.site, which partitions the rows"
            config = config.discard_unused_keys("data", reason, *_PARTITION_KEYS)
            if path.suffix.lower() not in WORKBOOK_SUFFIXES:
                reason = f"on {path.name}, which is no workbook"
                loader = loader.discard_unused_parameters("data", {"sheet": reason})
            status = path.stat()
            file_version = status.st_mtime_ns, status.st_ctime_ns, status.st_size
            parameters_json = json.dumps({key: loader.parameters[key] for key in _SITE_KEYS})
            sites = _read_table_sites(path, file_version, parameters_json)
        return cls(config, loader, path, sites)

    def map_sites_to_nodes(self, topology: Topology) -> list[int]:
        """Return each site's node ID. Sites and member nodes must match one to one, by name."""
        ids_by_name = {topology.names[node_id]: node_id for node_id in topology.members}
        ids_by_normalized_name = {normalize_value(name): node_id for name, node_id in ids_by_name.items()}
        sites_by_id: dict[int, str] = {}
        for site in self.sites:
            node_id = ids_by_name.get(site, ids_by_normalized_name.get(normalize_value(site)))
            if node_id is None:
                message = f"the data has rows for {site!r}, and no node that learns has that name"
                hint = format_suggestion(site, ids_by_name)
                raise ScenarioError("data.site", f"{message} (network.names); {hint}")
            if (other_site := sites_by_id.setdefault(node_id, site)) != site:
                message = f"{other_site!r} and {site!r} both match the node {topology.names[node_id]!r}"
                raise ScenarioError("data.site", f"{message}; use one spelling, or name a node for each")
        if self.sites and (unmatched_ids := set(topology.members).difference(sites_by_id)):
            message = f"the data has no rows for the node {topology.names[min(unmatched_ids)]!r}"
            raise ScenarioError("data.site", f"{message}; remove the node, or list it in network.routers")
        return list(sites_by_id)

    def to_dict(self) -> dict[str, Any]:
        unused_keys = _PARTITION_KEYS if self.sites else _UNUSED_KEYS_BY_PARTITION[self.config.partition]
        return (
            {"dataset": str(self.path) if self.path else self.loader.reference}
            | self.config.to_dict("dataset", *unused_keys)
            | self.loader.serialized_parameters
        )


def _resolve_path(dataset: object, directory: Path) -> Path | None:
    """Return the path that `dataset` names, or None if it is a built-in or a plug-in."""
    if (
        not isinstance(dataset, str)
        or dataset.strip().lower() in _DATASET_NAMES
        or is_plugin_reference(dataset)
    ):
        return None
    path = (directory / Path(dataset).expanduser()).resolve()
    if not path.exists():
        message = f"{dataset!r} is neither a named set nor a file beside the scenario"
        raise ScenarioError("data.dataset", f"{message}; {format_suggestion(dataset, _DATASET_NAMES)}")
    return path


def _select_reader(path: Path) -> str:
    if path.is_dir():
        return "images"
    if path.suffix.lower() not in _READER_BY_SUFFIX:
        raise ScenarioError(
            "data.dataset", f"cannot read {path.name}; save it as .csv, .xlsx, .parquet or .npz"
        )
    return _READER_BY_SUFFIX[path.suffix.lower()]


@lru_cache(maxsize=16)
def _read_table_sites(path: Path, file_version: object, parameters_json: str) -> tuple[str, ...]:
    """Cached for each `file_version`, since a sweep resolves the scenario once for every point."""
    parameters = json.loads(parameters_json)
    table = TableFile.from_path(path, parameters["label"], parameters["sheet"])
    table = table.clear_missing_values(parameters["missing_values"])
    return tuple(table.read_categories("site", parameters["site"], parameters["categories"])[0])
