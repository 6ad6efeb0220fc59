"""Check the manual's links, and run its Python blocks on synthetic data sets."""

import re
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from skfuse.datasets import make_lesions

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# In execution order: a page may use the variables of an earlier one.
PAGES_WITH_CODE = [
    "README.md",
    "docs/images.md",
    "docs/classification.md",
    "docs/evaluation.md",
    "docs/sources.md",
    "docs/segmentation.md",
    "docs/sharing.md",
    "docs/serving.md",
    "docs/asurf.md",
    "docs/data.md",
    "docs/multiple-inputs.md",
    "docs/tuning.md",
    "docs/measurements.md",
    "docs/uncertainty.md",
    "docs/audit.md",
    "docs/review.md",
    "docs/tutorial.md",
    "docs/other-images.md",
]
HAM10000_CLASSES = ["akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"]
MILK10K_CLASSES = sorted([*HAM10000_CLASSES, "ben_oth", "inf", "mal_oth", "sccka"])
ISIC2017_PREFIXES = ["ISIC-2017_Training", "ISIC-2017_Validation", "ISIC-2017_Test_v2"]
IMAGE_COUNT = 35


def write_image(pixels, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_ham10000(images, labels):
    """Write the data set, and return its metadata table."""
    image_ids = [f"ISIC_{index}" for index in range(len(images))]
    for image_id, image in zip(image_ids, images, strict=True):
        write_image(image, f"HAM10000/{image_id}.png")
    metadata = pd.DataFrame({"lesion_id": range(len(images)), "image_id": image_ids, "dx": labels})
    metadata = metadata.assign(age=50, sex="male", localization="back")
    metadata.to_csv("HAM10000/HAM10000_metadata.csv", index=False)
    return metadata


def write_milk10k():
    images = make_lesions(16, image_size=64, random_state=1).images
    image_ids = [f"ISIC_{index}" for index in range(len(images))]
    for image_id, image in zip(image_ids, images, strict=True):
        write_image(image, f"MILK10k/{image_id}.png")
    one_hot_labels = pd.get_dummies(pd.Categorical(["mel", "nv"] * 8, MILK10K_CLASSES))
    one_hot_labels.assign(lesion_id=image_ids).to_csv("MILK10k/MILK10k_Training_GroundTruth.csv")
    metadata = pd.DataFrame(
        {"lesion_id": image_ids, "isic_id": image_ids, "skin_tone_class": [2, 2, 5, 5] * 4}
    )
    metadata = metadata.assign(image_type="dermoscopic", age_approx=50, sex="male", site="trunk")
    metadata.to_csv("MILK10k/MILK10k_Training_Metadata.csv")


def write_isic2017(images, masks):
    for index, prefix in enumerate(ISIC2017_PREFIXES * 2):
        write_image(images[index], f"ISIC2017/{prefix}_Data/ISIC_{index}.jpg")
        mask_path = f"ISIC2017/{prefix}_Part1_GroundTruth/ISIC_{index}_segmentation.png"
        write_image(masks[index], mask_path)


def write_user_files(images, masks, metadata):
    for index, label in enumerate(metadata["dx"]):
        write_image(images[index], f"photos/ISIC_{index}.png")
        write_image(images[index], f"one_directory_per_class/{label}/{index}.png")
    diagnoses = metadata["dx"].replace("mel", "melanoma")
    metadata.assign(Case=metadata["lesion_id"], dx=diagnoses).to_excel("labels.xlsx", index=False)
    write_image(images[0], "before.jpg")
    write_image(images[0], "after.jpg")
    write_image(~masks[0], "after_mask.png")


def write_example_files():
    """Write the files that the manual reads, and return the variables that it assumes."""
    lesions = make_lesions(IMAGE_COUNT, image_size=64)
    labels = HAM10000_CLASSES * 5
    metadata = write_ham10000(lesions.images, labels)
    write_milk10k()
    write_isic2017(lesions.images, lesions.masks)
    write_user_files(lesions.images, lesions.masks, metadata)
    paths = [f"HAM10000/{image_id}.png" for image_id in metadata["image_id"]]
    return {"paths": paths, "labels": labels}


def read_python_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8").lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            assert anchor in list_anchors(target)


def test_every_page_with_python_blocks_is_listed():
    actual = {page for page in PAGES if read_python_blocks(page)}
    assert actual == {ROOT / name for name in PAGES_WITH_CODE}


def test_python_blocks_run(pretrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = write_example_files()
    for name in PAGES_WITH_CODE:
        for block in read_python_blocks(ROOT / name):
            source = re.sub("n_epochs=(8|10|20)", "n_epochs=1", block)
            # Five lesions per class support a sensitivity of at most 0.83.
            source = source.replace("sensitivity=0.95", "sensitivity=0.8")
            exec(compile(source, name, "exec"), namespace)
    assert len(pd.read_csv("task3.csv")) == IMAGE_COUNT
    assert len(list(Path("task1").iterdir())) == IMAGE_COUNT
    assert list(namespace["fitted"].classes_) == HAM10000_CLASSES
    assert len(namespace["predictions"]) == 16
    assert namespace["digit_result"].confusion.shape == (3, 3)
