import numpy as np
import pandas as pd
import pytest
from sklearn.utils import Bunch

from skfuse.datasets import concat_datasets

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make_source(labels, seed, **fields):
    """Return a data set of distinct images, with one lesion for each of `labels`."""
    images = np.random.default_rng(seed).integers(256, size=(len(labels), 32, 32, 3), dtype="u1")
    return Bunch(**{"images": images, "target": labels, "groups": range(len(labels)), **fields})


def concat_sources(first, second, **options):
    return concat_datasets({"a": first, "b": second}, cache=False, **options)


def concat_labels(first_labels, second_labels, **options):
    data = concat_sources(make_source(first_labels, 0), make_source(second_labels, 1), **options)
    return data.target.tolist()


def test_ids_are_distinct_between_sources():
    first = make_source(["nv"] * 3, 0, groups=[1, "1", 2])
    data = concat_sources(first, make_source(["nv"] * 2, 1))
    assert data.groups.tolist() == ["a/1", "a/1", "a/2", "b/0", "b/1"]
    assert data.sources.tolist() == ["a", "a", "a", "b", "b"]
    assert data.duplicates.empty


def test_synonyms_get_the_name_in_the_first_source():
    labels = concat_labels(["Melanoma", "Dry skin"], ["mel", "dry_skin"])
    assert labels == ["Melanoma", "Dry skin"] * 2


def test_numbers_match_their_strings():
    assert concat_labels([0.0, 1.0], ["1", "0"]) == ["0", "1", "1", "0"]


def test_subtypes_are_rolled_up_to_the_class_that_another_source_uses():
    with pytest.warns(UserWarning, match="'sk': 'bkl'"):
        labels = concat_labels(["sk", "melanoma in situ"], ["bkl", "mel"])
    assert labels == ["bkl", "mel"] * 2


def test_subtypes_that_all_sources_distinguish_are_kept():
    assert concat_labels(["bkl", "sk"], ["sk", "nv"]) == ["bkl", "sk", "sk", "nv"]


def test_coarse_label_absorbs_no_class():
    assert concat_labels(["benign", "mel"], ["nv", "bkl"]) == ["benign", "mel", "nv", "bkl"]


def test_unrecognized_label_of_one_source_gives_a_warning():
    with pytest.warns(UserWarning, match=r"\['MM'\] of the source 'a'"):
        concat_labels(["MM", "nv"], ["mel", "nv"])


def test_listed_classes_absorb_subtypes_and_drop_other_samples():
    labels = concat_labels(
        ["sk", "bkl", "nevus"], ["bcc", "benign", "mel"], classes=["sk", "malignant"]
    )
    assert labels == ["sk", "malignant", "malignant"]


def test_classes_of_a_source_select_the_rows_of_every_field():
    second = make_source(["bcc", "mel"], 1, frame=pd.DataFrame({"device": ["x", "y"]}))
    data = concat_sources(make_source(["mel", "nv"], 0), second, classes="a")
    assert data.groups.tolist() == ["a/0", "a/1", "b/1"]
    assert data.frame["device"].iloc[-1] == "y"
    np.testing.assert_array_equal(data.images[-1], second.images[1])


def test_selected_coarse_label_does_not_absorb_a_class_that_it_would_exclude():
    labels = concat_labels(["benign", "nv", "mel"], ["df", "nv"], classes="a")
    assert labels == ["benign", "nv", "mel", "nv"]


@pytest.mark.parametrize(
    ("classes", "message"),
    [("c", "labeled sources"), (["mel", "df"], r"names \['df'\]"), (["mel"], "source 'b'")],
)
def test_invalid_classes_are_rejected(classes, message):
    with pytest.raises(ValueError, match=message):
        concat_labels(["mel", "nv"], ["nv", "bcc"], classes=classes)


@pytest.mark.parametrize(
    ("label", "has_conflict"), [("nevus", False), ("benign", False), ("mel", True)]
)
def test_duplicate_across_sources_merges_their_groups(label, has_conflict):
    first = make_source(["nv", "nv"], 0)
    second = make_source([label, label], 1, groups=[7, 7])
    second.images[0] = first.images[1, ::-1]
    with pytest.warns(UserWarning, match="share 1 of their images") as records:
        data = concat_sources(first, second)
    assert data.groups.tolist() == ["a/0", "a/1", "a/1", "a/1"]
    assert data.duplicates["sample_index"].tolist() == [1, 2]
    assert data.duplicates["has_conflict"].tolist() == [has_conflict] * 2
    assert ("conflicting labels" in str(records[0].message)) == has_conflict


def test_single_images_fill_the_first_of_several_columns(paths):
    images = pd.DataFrame({"dermoscopic": paths[:2], "clinical": [paths[2], None]})
    first = make_source(["mel", "nv"], 0, images=images, frame=images)
    frame = pd.DataFrame({"image": paths[-1:]})
    data = concat_datasets(
        {"b": make_source(["nv"], 1, images=paths[-1:], frame=frame), "a": first}
    )
    assert data.images.to_dict("list") == {
        "dermoscopic": [paths[-1], *paths[:2]],
        "clinical": [None, paths[2], None],
    }
    assert list(data.frame) == ["dermoscopic", "clinical", "source"]


def test_duplicate_in_the_second_image_column_is_found(paths):
    images = pd.DataFrame({"dermoscopic": paths[:1], "clinical": paths[-1:]})
    with pytest.warns(UserWarning, match="duplicates"):
        data = concat_sources(
            make_source(["nv"], 0, images=images), make_source(["nv"], 1, images=paths[-1:])
        )
    assert data.groups.tolist() == ["a/0", "a/0"]


def test_patient_features_get_common_values():
    first_frame = pd.DataFrame({"age_years": ["45"], "gender": ["F"], "body_site": ["Back"]})
    first = make_source(["nv"], 0, frame=first_frame)
    second = make_source(["nv"], 1, frame=pd.DataFrame({"age": [60.0]}, index=[5]))
    assert concat_sources(first, second).frame[["age", "sex", "site"]].to_dict("list") == {
        "age": [45, 60],
        "sex": ["female", "unknown"],
        "site": ["trunk", "unknown"],
    }


def test_source_without_masks_has_none_for_each():
    first = make_source(["nv"], 0, masks=np.ones((1, 32, 32), bool))
    masks = concat_sources(first, make_source(["nv"], 1)).masks
    assert masks[0].shape == (32, 32)
    assert masks[1] is None


def test_source_without_groups_gives_a_warning():
    with pytest.warns(UserWarning, match="'b' has no groups"):
        data = concat_sources(make_source(["nv"], 0), make_source(["nv"] * 2, 1, groups=None))
    assert data.groups.tolist() == ["a/0", "b/0", "b/1"]


def test_source_without_labels_gives_a_warning():
    with pytest.warns(UserWarning, match=r"\['b'\] have no labels"):
        data = concat_sources(make_source(["nv"], 0), make_source(["nv"], 1, target=None))
    assert data.target.tolist() == ["nv", None]


def test_field_of_another_length_is_rejected_with_its_source():
    with pytest.raises(ValueError, match=r"datasets\['b'\], target has 2 rows, but images has 1"):
        concat_sources(make_source(["nv"], 0), make_source(["nv"], 1, target=["nv", "nv"]))


@pytest.mark.parametrize("datasets", [{}, [make_source(["nv"], 0)], make_source(["nv"], 0)])
def test_data_sets_without_names_are_rejected(datasets):
    with pytest.raises(TypeError, match="each source's name"):
        concat_datasets(datasets)
