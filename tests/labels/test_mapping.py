import pytest

from skfuse._labels.mapping import match_labels

HAM_CLASSES = ["akiec", "bcc", "bkl", "df", "mel", "nv", "vasc"]


@pytest.mark.parametrize(
    ("data_labels", "model_classes", "expected_labels", "expected_classes"),
    [
        (["MEL", "nevus", "seborrheic_keratosis"], HAM_CLASSES, ["mel", "nv", "bkl"], HAM_CLASSES),
        (
            ["atypical nevus", "common nevus", "melanoma"],
            HAM_CLASSES,
            ["nv", "nv", "mel"],
            HAM_CLASSES,
        ),
        (["mel", "nv"], ["atypical nevus", "common nevus", "melanoma"], ["melanoma", "nv"], None),
        (["Benign", "Malignant"], ["bcc", "df", "mel"], ["Benign", "Malignant"], None),
        (["inf", "sccka"], ["benign", "malignant"], ["benign", "malignant"], None),
        (["ACK", "MEL", "NEV", "SEK"], HAM_CLASSES, ["akiec", "mel", "nv", "bkl"], HAM_CLASSES),
        (["Melanoma, NOS", "Nevus, Spitz"], HAM_CLASSES, ["mel", "nv"], HAM_CLASSES),
        (
            ["SCC", "mel", "squamous cell carcinoma"],
            HAM_CLASSES,
            ["SCC", "mel", "SCC"],
            HAM_CLASSES,
        ),
        (["0", "1"], [0, 1], [0, 1], None),
    ],
)
def test_match_labels_resolves_synonyms_and_subtypes(
    data_labels, model_classes, expected_labels, expected_classes
):
    mapping = match_labels(data_labels, model_classes, None)
    assert list(mapping.data.values()) == expected_labels
    assert set(mapping.classes) == set(expected_classes or expected_labels)
