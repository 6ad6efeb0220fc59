import pytest

from skfuse._labels.mapping import match_labels
from skfuse._labels.taxonomy import MILK10K_CLASSES, is_malignant, list_ancestors


@pytest.mark.parametrize(
    ("label", "expected_class"),
    [
        ("Malignant melanocytic proliferations (Melanoma)", "mel"),
        ("Melanoma Invasive, Superficial spreading", "mel"),
        ("Squamous cell carcinoma, Invasive, Verrucous, well differentiated", "sccka"),
        ("Squamous cell carcinoma in situ", "akiec"),
        ("Bowen\N{RIGHT SINGLE QUOTATION MARK}s disease", "akiec"),
        ("\N{FULLWIDTH LATIN CAPITAL LETTER M}EL", "mel"),
        ("Solar or actinic keratosis", "akiec"),
        ("Nevus, NOS, Compound", "nv"),
        ("Epidermal nevus", "ben_oth"),
        ("Merkel cell carcinoma", "mal_oth"),
        ("Hemangioma, Cherry", "vasc"),
        ("lentigo NOS", "bkl"),
        ("cafe-au-lait macule", "ben_oth"),
        ("nodular-melanoma-(nm)", "mel"),
        ("seborrheic-keratosis-irritated", "bkl"),
        ("verruca-vulgaris", "inf"),
        ("mycosis-fungoides", "mal_oth"),
    ],
)
def test_public_diagnosis_is_in_one_milk10k_class(label, expected_class):
    assert set(list_ancestors(label)) & set(MILK10K_CLASSES) == {expected_class}


@pytest.mark.parametrize("label", ["Indeterminate", "atypical melanocytic proliferation", "UNK"])
def test_indeterminate_label_is_neither_benign_nor_malignant(label):
    assert is_malignant(label) is None
    with pytest.raises(ValueError, match="not known whether"):
        match_labels([label, "nv"], ["mel", "nv"], "malignant")


def test_classes_are_scored_as_the_second_level_of_the_isic_archive():
    labels = ["Benign epidermal proliferations", "Benign melanocytic proliferations"]
    assert match_labels(labels, ["bkl", "nv"], None).classes == labels
