import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC

import skfuse
from skfuse import FineTunedClassifier, FusedClassifier
from skfuse.evaluation import CalibratedClassifier
from skfuse.inspection import SimilarImageDisplay, SimilarImageIndex
from skfuse.io import read_image
from skfuse.pipeline import VotingClassifier

from ..evaluation.helpers import make_balanced_samples

LABELS = ["bcc", "mel", "nv"]


def compute_mean_colors(images):
    return np.array([read_image(image).mean(axis=(0, 1)) for image in images])


def make_color_model():
    return make_pipeline(FunctionTransformer(compute_mean_colors), StandardScaler())


def make_noisy_samples(sample_count, seed):
    """Return an informative block of 8 columns beside a block of 60 noise columns."""
    X, y = make_balanced_samples(LABELS, sample_count, seed)
    noise = np.random.default_rng(seed + 10).normal(size=(sample_count, 60))
    blocks = [pd.DataFrame(X).add_prefix("signal__"), pd.DataFrame(noise).add_prefix("noise__")]
    return pd.concat(blocks, axis=1), y


def compute_agreement(index, X, y):
    neighbors = index.find_neighbors(X)
    return (neighbors["label"] == y[neighbors["query"]]).mean()


@pytest.fixture(scope="module")
def samples():
    return make_noisy_samples(150, 0)


@pytest.fixture(scope="module")
def head(samples):
    return FusedClassifier(fusion="concat").fit(*samples)


@pytest.fixture
def image_index(lesions):
    """An index of 20 images, in which rows 2k and 2k + 1 show lesion "Lk"."""
    images = lesions.images[:20]
    groups = [f"L{row // 2}" for row in range(20)]
    index = SimilarImageIndex(make_color_model().fit(images))
    return index.fit(images, lesions.target[:20], groups=groups)


def test_block_weights_and_probabilities_each_improve_the_neighbors(samples, head):
    queries = make_noisy_samples(150, 1)
    indexes = [
        SimilarImageIndex(StandardScaler().fit(samples[0])),
        SimilarImageIndex(head, prediction_weight=0),
        SimilarImageIndex(head),
    ]
    plain, weighted, default = (
        compute_agreement(index.fit(*samples), *queries) for index in indexes
    )
    assert plain + 0.1 < weighted < default - 0.03


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifier(FusedClassifier(fusion="concat"), cv=2),
        CalibratedClassifierCV(make_pipeline(StandardScaler(), LinearSVC()), cv=2),
        GridSearchCV(make_pipeline(StandardScaler(), LogisticRegression()), {}, cv=2),
        VotingClassifier([("a", FusedClassifier()), ("b", LogisticRegression())], voting="soft"),
        RandomForestClassifier(10, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_nested_models_give_neighbors_of_the_same_class(model):
    X, y = make_balanced_samples(LABELS, 90, 0)
    fit_params = {"groups": "independent"} if isinstance(model, CalibratedClassifier) else {}
    index = SimilarImageIndex(model.fit(X, y, **fit_params)).fit(X, y)
    assert compute_agreement(index, *make_balanced_samples(LABELS, 60, 1)) > 0.6
    np.testing.assert_allclose(np.linalg.norm(index._embeddings, axis=1), 1, rtol=1e-5)


def test_fine_tuned_model_gives_sorted_neighbors(cnn, lesions):
    model = FineTunedClassifier(cnn, n_epochs=1, n_views=1)
    model.fit(lesions.images[:16], lesions.target[:16])
    index = SimilarImageIndex(model).fit(lesions.images[:16], lesions.target[:16])
    neighbors = index.find_neighbors(lesions.images[-1:])
    assert neighbors["rank"].tolist() == [1, 2, 3, 4, 5]
    assert neighbors["distance"].is_monotonic_increasing


def test_blocked_search_equals_one_block(samples, head, monkeypatch):
    index = SimilarImageIndex(head).fit(*samples)
    queries, _ = make_noisy_samples(20, 1)
    expected = index.find_neighbors(queries)
    monkeypatch.setattr("skfuse.inspection._similar_images._MAX_BLOCK_ELEMENTS", 3 * 150)
    pd.testing.assert_frame_equal(index.find_neighbors(queries), expected, atol=1e-5)


def test_indexed_row_is_not_its_own_neighbor(samples, head):
    neighbors = SimilarImageIndex(head).fit(*samples).find_neighbors(samples[0])
    assert (neighbors["query"] != neighbors["row"]).all()


def test_refitting_the_model_does_not_change_the_index(samples):
    model = LogisticRegression().fit(*samples)
    index = SimilarImageIndex(model).fit(*samples)
    expected = index.find_neighbors(samples[0][:3])
    model.fit(*make_noisy_samples(30, 2))
    pd.testing.assert_frame_equal(index.find_neighbors(samples[0][:3]), expected)


def test_each_lesion_is_listed_once(image_index, lesions):
    neighbors = image_index.find_neighbors(lesions.images[-1:], 100)
    assert sorted(neighbors["lesion"]) == [f"L{lesion}" for lesion in range(10)]


@pytest.mark.parametrize("transform", [np.copy, np.fliplr], ids=["exact", "flipped"])
def test_lesion_of_a_duplicate_is_excluded(image_index, lesions, transform):
    neighbors = image_index.find_neighbors([transform(lesions.images[0])], 100)
    assert sorted(neighbors["lesion"]) == [f"L{lesion}" for lesion in range(1, 10)]


def test_lesion_with_the_id_of_the_query_is_excluded(image_index, lesions):
    neighbors = image_index.find_neighbors(lesions.images[-1:], 100, groups=["L3"])
    assert set(image_index.samples_["lesion"]) - set(neighbors["lesion"]) == {"L3"}


def test_duplicate_excludes_its_lesion_for_all_queries_of_its_group(image_index, lesions):
    queries = [lesions.images[0], lesions.images[-1]]
    neighbors = image_index.find_neighbors(queries, 100, groups=["new", "new"])
    assert "L0" not in set(neighbors["lesion"])


def test_duplicate_in_a_second_image_column_is_excluded(paths):
    frame = pd.DataFrame({"dermoscopic": paths[:6], "clinical": paths[6:12]})
    model = ColumnTransformer([(name, make_color_model(), name) for name in frame]).fit(frame)
    index = SimilarImageIndex(model).fit(frame, LABELS * 2)
    query = pd.DataFrame({"dermoscopic": [paths[-1]], "clinical": [paths[6]]})
    assert set(index.find_neighbors(query, 100)["image"]) == set(paths[1:6])


def test_query_groups_need_indexed_groups(samples, head):
    with pytest.raises(ValueError, match="fitted without groups"):
        SimilarImageIndex(head).fit(*samples).find_neighbors(samples[0][:1], groups=["L0"])


def test_unfitted_model_is_rejected(samples):
    with pytest.raises(NotFittedError):
        SimilarImageIndex(FusedClassifier()).fit(*samples)


def test_index_cannot_be_saved(samples, head, tmp_path):
    with pytest.raises(ValueError, match="SimilarImageIndex"):
        skfuse.save(SimilarImageIndex(head).fit(*samples), tmp_path / "index.skfuse")
    assert not (tmp_path / "index.skfuse").exists()


def test_gallery_shows_each_query_before_its_neighbors(image_index, lesions):
    queries = lesions.images[-2:]
    display = SimilarImageDisplay.from_estimator(image_index, queries, 3, ax=Figure().subplots())
    shown_images = [ax.images[0].get_array() for ax in display.ax_.child_axes]
    expected_images = [*queries, *(lesions.images[row] for row in display.neighbors["row"])]
    np.testing.assert_array_equal(shown_images, expected_images)
