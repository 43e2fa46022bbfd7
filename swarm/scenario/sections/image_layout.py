"""Lists an image directory, and reads each file's class, site and split from its path."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from swarm.config.errors import ScenarioError
from swarm.config.tabular.categories import group_values, normalize_value

ImageLayout = Literal["class", "site/class", "class/site"]

_IGNORED_FILENAMES = ("thumbs.db", "desktop.ini", "__macosx")
_IGNORED_SUFFIXES = (".txt", ".md", ".csv", ".json", ".xml")
_SPLITS = {"train", "test"}
_SITE_NAME = re.compile(r"(?<![A-Za-z])(?i:site|hospital|clinic|client|center|centre)(?![a-z])")

_DirectoryNames = tuple[str, ...]
"""The names of the directories between the root and a file."""


@dataclass(frozen=True)
class ImageListing:
    files: list[Path]
    labels: list[str]
    sites: list[str] | None
    is_test: list[bool] | None
    """None if there are no `train` and `test` directories."""

    @classmethod
    def from_directory(cls, root: Path, layout: ImageLayout | None) -> Self:
        """List `root`. A `layout` of None is inferred, and is an error if it is ambiguous."""
        try:
            parts_by_file = dict(_list_images(root, ()))
        except OSError as error:
            raise ScenarioError("data.dataset", f"{root} cannot be listed ({error})") from None
        if not parts_by_file:
            raise _create_empty_error(root)
        is_test = None
        if (level := _find_split_level(root, list(parts_by_file.values()))) is not None:
            parts_by_file = dict(
                sorted(parts_by_file.items(), key=lambda item: item[1][level].lower() == "test")
            )
            is_test = [parts[level].lower() == "test" for parts in parts_by_file.values()]
            parts_by_file = {
                file: parts[:level] + parts[level + 1 :] for file, parts in parts_by_file.items()
            }
        roles = (layout or _infer_layout(root, set(parts_by_file.values()))).split("/")
        for file, parts in parts_by_file.items():
            if len(parts) < len(roles):
                message = f"{file} is in no {roles[len(parts)]} directory; move it into one, or remove it"
                raise ScenarioError("data.dataset", message)
        names = {role: [parts[index] for parts in parts_by_file.values()] for index, role in enumerate(roles)}
        return cls(list(parts_by_file), names["class"], names.get("site"), is_test)

    @property
    def site_names(self) -> tuple[str, ...]:
        return tuple(group_values(self.sites or [])[0])


def _list_images(directory: Path, parts: _DirectoryNames) -> Iterator[tuple[Path, _DirectoryNames]]:
    """Yield the files in sorted order, except those directly in the root or in its `train` or `test`."""
    is_top_level = not parts or (len(parts) == 1 and parts[0].lower() in _SPLITS)
    for path in sorted(directory.iterdir()):
        if path.name.startswith(".") or path.name.lower() in _IGNORED_FILENAMES:
            continue
        if path.info.is_dir():
            images = list(_list_images(path, (*parts, path.name)))
            if is_top_level and not images:
                raise _create_empty_error(path)
            yield from images
        elif not is_top_level and path.suffix.lower() not in _IGNORED_SUFFIXES:
            yield path, parts


def _create_empty_error(directory: Path) -> ScenarioError:
    hint = "put each class's images in a directory of its own"
    return ScenarioError("data.dataset", f"{directory} holds no class of images; {hint}")


def _find_split_level(root: Path, paths: list[_DirectoryNames]) -> int | None:
    """Return the depth at which every path has `train` or `test`."""
    for level in range(max(map(len, paths))):
        names = {parts[level].lower() if level < len(parts) else "" for parts in paths}
        if names == _SPLITS:
            return level
        is_partial_split = (
            names & _SPLITS if level == 0 else "train" in names and names & {"test", "val", "valid"}
        )
        if is_partial_split:
            message = f"{root.joinpath(*'*' * level)} holds the directories {', '.join(sorted(names - {''}))}"
            hint = "keep only train and test, or only a directory for each class"
            raise ScenarioError("data.dataset", f"{message}; {hint}")
    return None


def _reject_sites_as_classes(root: Path, paths: set[_DirectoryNames]) -> None:
    """Raise ScenarioError if the top-level directories, which would be the classes, look like sites."""
    top_names = sorted({parts[0] for parts in paths})
    # Bern/benign_Bern and Graz/benign_Graz share the class `benign`.
    pairs = {(parts[0].casefold(), parts[1].casefold()) for parts in paths if len(parts) > 1}
    stems = {(outer, inner.replace(outer, "").strip(" _-.")) for outer, inner in pairs if outer in inner}
    stem_counts = Counter(stem for _, stem in stems if any(map(str.isalpha, stem)))
    if all(map(_SITE_NAME.search, top_names)) or sum(use_count > 1 for use_count in stem_counts.values()) > 1:
        names = ", ".join(map(repr, top_names[:3]))
        raise ScenarioError(
            "data.layout",
            f"the directories {names} in {root} look like sites; give each site's class directories the "
            'same names and set it to "site/class", or set it to "class" if they are classes',
        )


def _infer_layout(root: Path, paths: set[_DirectoryNames]) -> ImageLayout:
    """Subdirectory names that recur under several directories are classes or sites; `_SITE_NAME` may tell."""
    pairs = {(normalize_value(parts[0]), normalize_value(parts[1])) for parts in paths if len(parts) > 1}
    parent_counts = Counter(inner for _, inner in pairs)
    if len(parent_counts) < 2:
        _reject_sites_as_classes(root, paths)
        return "class"
    outer_names, inner_names = (
        sorted({parts[level] for parts in paths if len(parts) > 1}) for level in (0, 1)
    )
    if all(map(_SITE_NAME.search, outer_names)) and not any(map(_SITE_NAME.search, inner_names)):
        return "site/class"
    if max(parent_counts.values()) < 2:
        _reject_sites_as_classes(root, paths)
        return "class"
    outer, inner = (", ".join(map(repr, names[:3])) for names in (outer_names, inner_names))
    raise ScenarioError(
        "data.layout",
        f"{root} has two levels of directories, and either could be the classes; set it to "
        f'"site/class" if {outer} are sites, to "class/site" if {inner} are sites, '
        f'or to "class" if {outer} are classes and there are no sites',
    )
