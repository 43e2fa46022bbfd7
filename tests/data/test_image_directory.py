from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from swarm.config.errors import ScenarioError
from swarm.learning.data import image_directory

SCENARIO = {"data": {"dataset": "images"}, "network": {"nodes": 2}}


def save_images(directory, color, image_count=5, mode="RGB", size=(6, 5)):
    Path("images", directory).mkdir(parents=True, exist_ok=True)
    for index in range(image_count):
        Image.new(mode, size, color).save(f"images/{directory}/{mode[0]}{size[0]}-{index}.png")


def test_directories_become_classes_in_alphabetical_order(create_context):
    save_images("Dog", (0, 0, 255))
    save_images("cat", 255, image_count=10, mode="L")
    for ignored_file in (".DS_Store", "cat/Thumbs.db", "Dog/notes.txt"):
        Path("images", ignored_file).write_text("no image")
    dataset = create_context(SCENARIO).dataset
    inputs, labels = dataset.test.get_batch(np.arange(3))
    assert (dataset.sample_shape, len(dataset.train), len(dataset.test)) == ((3, 5, 6), 12, 3)
    assert sorted(zip(labels.tolist(), inputs.mean((2, 3)).tolist(), strict=True)) == [
        (0, [1, 1, 1]), (0, [1, 1, 1]), (1, [0, 0, 1]),
    ]  # fmt: skip


def test_explicit_split_and_integer_classes_are_kept(create_context):
    for directory in ("train/2", "train/10", "test/10"):
        save_images(directory, 9, mode="L")
    dataset = create_context(SCENARIO).dataset
    assert (dataset.sample_shape, set(dataset.train.labels), list(dataset.test.labels)) == (
        (1, 5, 6),
        {0, 1},
        [1] * 5,
    )
    assert dataset.class_names == ("2", "10")


def test_images_of_unequal_size_require_the_size_key(create_context):
    save_images("a", 0)
    save_images("b", 0, size=(9, 9))
    with pytest.raises(ScenarioError, match=r"set data\.size"):
        create_context(SCENARIO)
    assert create_context(SCENARIO, {"data.size": [7, 8]}).dataset.sample_shape == (3, 7, 8)


@pytest.mark.parametrize(
    ("corrupt_directory", "message"),
    [
        (lambda: Path("images/a/scan.dcm").write_text("x"), r"scan\.dcm cannot be read"),
        (lambda: save_images("a", 4000, mode="I;16"), "more than 8 bits"),
        (lambda: Path("images/c").mkdir(), "holds no class of images"),
        (lambda: save_images("c", 0, image_count=1), "has one image"),
        (lambda: save_images("train/a", 0), "keep only train and test"),
    ],
)
def test_invalid_image_directory_is_rejected_with_its_cause(create_context, corrupt_directory, message):
    save_images("a", 0)
    save_images("b", 0)
    corrupt_directory()
    with pytest.raises(ScenarioError, match=message):
        create_context(SCENARIO)


SITE_LAYOUTS = {
    "Hospital_{site}/{label}": None,
    "{site}/{label}": "site/class",
    "{label}/{site}": "class/site",
    "{split}/site{site}/{label}": None,
    "{site}/{split}/{label}": "site/class",
}


@pytest.mark.parametrize("template", SITE_LAYOUTS)
def test_site_directories_become_nodes_and_class_directories_labels(create_context, template):
    for (site, red), (label, blue), split in product(
        {"A": 10, "B": 20, "C": 30}.items(), {"ill": 0, "well": 1}.items(), ("train", "test")
    ):
        save_images(template.format(site=site, label=label, split=split), (red, 0, blue))
    context = create_context({"data": {"dataset": "images", "layout": SITE_LAYOUTS[template]}})
    train, test = context.dataset.train, context.dataset.test
    assert context.dataset.class_names == ("ill", "well")
    assert train.labels.tolist() == train.inputs[:, 2, 0, 0].tolist()
    assert [set(train.inputs[shard, 0, 0, 0]) for shard in context.shards.values()] == [{10}, {20}, {30}]
    assert [set(test.inputs[indices, 0, 0, 0]) for indices in context.node_test_indices.values()] == [
        {10},
        {20},
        {30},
    ]
    assert len(test) == (30 if "split" in template else 6)


def test_two_levels_that_could_both_be_classes_require_a_layout(create_context):
    for directory in ("Graz/ill", "Graz/well", "Lyon/Ill"):
        save_images(directory, 0)
    with pytest.raises(ScenarioError, match=r"""data\.layout.*"site/class" if 'Graz', 'Lyon' are sites"""):
        create_context(SCENARIO)
    assert create_context(SCENARIO, {"data.layout": "class"}).dataset.class_names == ("Graz", "Lyon")
    save_images("Lyon", 0)
    with pytest.raises(ScenarioError, match="is in no class directory"):
        create_context(SCENARIO, {"data.layout": "site/class"})


@pytest.mark.parametrize("directories", [("ill/p1", "ill/p2", "well/p3"), ("ill/images", "well/images")])
def test_subdirectories_that_cannot_be_classes_belong_to_their_parent_class(create_context, directories):
    for directory in directories:
        save_images(directory, 0)
    assert create_context(SCENARIO).dataset.class_names == ("ill", "well")


def test_image_directory_over_the_size_limit_is_rejected(create_context, monkeypatch):
    save_images("a", 0)
    save_images("b", 0)
    monkeypatch.setattr(image_directory, "MAX_BYTES", 10 * 3 * 5 * 6 - 1)
    with pytest.raises(ScenarioError, match="over the limit"):
        create_context(SCENARIO)


@pytest.mark.parametrize("template", ["{site}/{label}_{site}", "hospital_{site}/images"])
def test_top_level_directories_that_look_like_sites_require_a_layout(create_context, template):
    for site, label in product(("Bern", "Graz"), ("benign", "malignant")):
        save_images(template.format(site=site, label=label), 0)
    with pytest.raises(ScenarioError, match=r"data\.layout.*look like sites"):
        create_context(SCENARIO)
    assert create_context(SCENARIO, {"data.layout": "class"}).dataset.class_count == 2
