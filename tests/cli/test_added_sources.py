"""`--add`: training and evaluating on a target source together with other data sets."""

import numpy as np
import pandas as pd
import pytest

from skfuse import load
from skfuse._cli.class_selection import list_unused_classes
from skfuse._cli.training_data import load_training_data

from .helpers import parse_command, run_command, write_dataset

HAM10000_LESIONS = {
    "akiec": 228, "bcc": 327, "bkl": 727, "df": 73, "mel": 614, "nv": 5403, "vasc": 98,
}  # fmt: skip
CLINIC_LESIONS = {"akiec": 20, "bcc": 160, "bkl": 35, "mel": 30, "nv": 52, "vasc": 3}


@pytest.fixture
def sources(lesions, tmp_path, monkeypatch):
    """`clinic`, with two classes and a site, and `archive`, with synonyms and a third class."""
    monkeypatch.chdir(tmp_path)
    write_dataset("clinic", lesions.images[:20], ["Melanoma", "Nevus"] * 10, site="scalp", size=3)
    write_dataset("archive", lesions.images[20:50], ["mel", "nv", "bcc"] * 10, localization="back")


def load_data(options=""):
    return load_training_data(parse_command(f"train clinic --add archive {options}"))


def list_dropped_classes(target_counts, added_counts):
    counts = [*target_counts.values(), *added_counts.values()]
    labels = np.repeat([*target_counts, *added_counts], counts)
    indices = np.arange(len(labels))
    return list(list_unused_classes(labels, indices, indices < sum(target_counts.values())))


def test_rare_class_that_the_target_lacks_by_chance_is_kept():
    assert list_dropped_classes(CLINIC_LESIONS, HAM10000_LESIONS) == []


def test_common_class_that_the_target_lacks_is_dropped():
    added_counts = HAM10000_LESIONS | {"sccka": 235}
    assert list_dropped_classes(CLINIC_LESIONS, added_counts) == ["sccka"]


def test_class_of_few_added_lesions_is_dropped():
    added_counts = HAM10000_LESIONS | {"inf": 25}
    assert list_dropped_classes(CLINIC_LESIONS, added_counts) == ["inf"]


def test_study_of_two_diagnoses_gets_no_other_class():
    dropped_classes = list_dropped_classes({"mel": 100, "nv": 200}, HAM10000_LESIONS)
    assert dropped_classes == ["akiec", "bcc", "bkl", "df", "vasc"]


def test_subclasses_of_a_coarse_target_label_are_kept():
    dropped_classes = list_dropped_classes({"mel": 100, "benign": 200}, HAM10000_LESIONS)
    assert dropped_classes == ["akiec", "bcc"]


def test_coarse_added_label_is_kept():
    assert list_dropped_classes({"mel": 100, "nv": 200}, {"benign": 900, "mel": 10}) == []


def test_added_labels_get_the_names_of_the_target(sources, capsys):
    data = load_data()
    assert pd.Series(data.y).value_counts().to_dict() == {"Melanoma": 20, "Nevus": 20}
    assert "Dropped 10 added samples of the classes ['bcc']" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--classes all", {"Melanoma", "Nevus", "bcc"}),
        ("--classes first", {"Melanoma", "Nevus"}),
        ("--classes nv+bcc", {"nv", "bcc"}),
        ("--merge mel+bcc", {"mel+bcc", "Nevus"}),
        ("--merge malignant", {"malignant", "benign"}),
        ("--map Nevus=mole", {"Melanoma", "mole"}),
    ],
)
def test_class_options_apply_to_every_source(sources, options, expected):
    data = load_data(options)
    assert set(data.y[data.sources == "archive"]) == expected


def test_table_options_apply_only_to_the_target(sources):
    table = pd.read_csv("clinic/metadata.csv").rename(columns={"label": "finding"})
    table.head(10).to_csv("labels.csv", index=False)
    data = load_data("--table labels.csv --label-column finding")
    assert pd.Series(data.sources).value_counts().to_dict() == {"clinic": 10, "archive": 20}


def test_added_source_needs_no_lesion_ids(sources):
    pd.read_csv("archive/metadata.csv").drop(columns="lesion_id").to_csv("archive/metadata.csv")
    assert len(set(load_data().groups)) == 40


def test_each_source_supplies_the_columns_that_it_has(sources):
    X = load_data("--features site,size").X
    assert X["site"].tolist() == ["head neck face"] * 20 + ["trunk"] * 20
    assert X["size"].notna().tolist() == [True] * 20 + [False] * 20


def test_directories_with_equal_names_are_distinct_sources(sources, lesions):
    write_dataset("other/archive", lesions.images[50:], ["mel", "nv"] * 5)
    assert set(load_data("--add other/archive").sources) == {"clinic", "archive", "archive (3)"}


def test_train_weights_and_calibrates_for_the_target(sources, tiny_presets, lesions):
    write_dataset("archive", lesions.images[20:50], ["mel"] * 5 + ["nv"] * 25)
    assert run_command("train clinic --add archive") == 0
    model = load("model.skfuse")
    assert model.estimator_["clf"].target_source == "clinic"
    np.testing.assert_allclose(model.class_prior_, [0.5, 0.5], atol=0.05)


def test_evaluate_scores_only_the_target(sources, tiny_presets, reports, capsys):
    options = "--folds 2 --no-calibrate --compare-sources --subgroups site"
    assert run_command(f"evaluate clinic --add archive {options}") == 0
    assert reports["report.html"].sources.tolist() == ["clinic"] * 20
    assert "+ archive" in capsys.readouterr().out


def test_leave_source_out_scores_every_source(sources, tiny_presets, reports, capsys):
    assert run_command("evaluate clinic --add archive --leave-source-out") == 0
    assert reports["report.html"].predictions.groupby("source")["fold"].nunique().tolist() == [1, 1]
    assert capsys.readouterr().out.count("balanced_accuracy") == 2


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("train clinic --add clinic", "a second time"),
        ("train clinic --add nowhere", "no directory 'nowhere'"),
        ("train clinic --add archive --segmenter", "--add does not apply"),
        ("train clinic --add archive -o archive/metadata.csv --overwrite", "already an input"),
        ("train clinic --classes all", "pass --add"),
        ("evaluate clinic --compare-sources", "require --add"),
        ("evaluate clinic --add archive --compare-sources --leave-source-out", "omit --leave"),
    ],
)
def test_invalid_source_options_are_rejected(sources, command_line, message, capsys):
    assert run_command(command_line) == 1
    assert message in capsys.readouterr().err


def test_source_without_a_common_class_is_rejected(sources, lesions, capsys):
    write_dataset("archive", lesions.images[20:24], ["bcc", "df"] * 2)
    assert run_command("train clinic --add archive") == 1
    assert "no class in common" in capsys.readouterr().err
