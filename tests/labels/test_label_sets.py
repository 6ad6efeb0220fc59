import numpy as np
import pytest

from skfuse._labels.label_sets import encode_label_sets, make_membership
from skfuse._labels.synonyms import merge_synonyms


def test_coarse_label_is_the_set_of_its_subclasses():
    label_sets = encode_label_sets(["nv", "Benign", "mel", "bkl"])
    assert label_sets.classes.tolist() == ["bkl", "mel", "nv"]
    assert label_sets.membership.tolist() == [[0, 0, 1], [1, 0, 1], [0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    "labels",
    [
        ["bkl", "seborrheic_keratosis"],
        ["mel", "melanoma in situ"],
        ["benign", "mel"],
        ["ak", "indeterminate"],
        ["ben_oth", "scar"],
        ["A", "a"],
        ["<100", ">100"],
        [0, 1],
    ],
)
def test_labels_without_a_subclass_are_ordinary_classes(labels):
    label_sets = encode_label_sets(labels)
    assert label_sets.classes.tolist() == labels
    np.testing.assert_array_equal(label_sets.membership, np.eye(2))


@pytest.mark.parametrize("synonyms", [["Melanoma", "mel"], ["Dry_skin", "dry skin"]])
def test_synonyms_are_rejected_with_both_names(synonyms):
    with pytest.raises(ValueError, match=f"{synonyms[0]}.*{synonyms[1]}.*concat_datasets"):
        encode_label_sets([*synonyms, "nv"])


def test_merged_synonyms_get_the_most_frequent_name():
    with pytest.warns(UserWarning, match="Melanoma"):
        labels = merge_synonyms(np.array(["Melanoma", "mel", "nv", "mel"]))
    assert labels.tolist() == ["mel", "mel", "nv", "mel"]


def test_membership_matches_synonyms_and_subtypes_but_not_other_labels():
    membership = make_membership(["Melanoma", "blue nevus", "bcc"], ["mel", "nv"])
    assert membership.tolist() == [[1, 0], [0, 1], [0, 0]]
