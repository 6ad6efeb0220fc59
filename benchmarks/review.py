"""Label issues beside cleanlab, and similar images beside cosine distance, on HAM10000.

Both peers use the final embeddings of timm's EfficientNet-B0. skfuse uses the feature blocks and
the head of "fast", without its augmenter, so that the features are computed once.
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from cleanlab.rank import get_label_quality_scores
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils import Bunch

from skfuse import FusedClassifier, make_classifier
from skfuse.evaluation import evaluate
from skfuse.inspection import SimilarImageIndex, find_label_issues
from skfuse.model_selection import LesionKFold

from .common import FOLD_SEEDS, TableRow, load_ham, make_parser, print_table, select_samples

NOISE_RATE = 0.05
NEIGHBOR_COUNT = 5
PEER_MODEL_NAME = "efficientnet_b0.ra_in1k"
PEER_C_VALUES = (0.0003, 0.001)  # on seed 0, 0.003 was worse for cleanlab than 0.001
CLEANLAB_METHODS = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
LABEL_HEADER = ["Seed", "Method", "Average precision", "False alarms in the top 5%"]
NEIGHBOR_HEADER = ["Method", "Same diagnosis, mean over classes", "Over queries"]


def sample_lesions(group_ids: np.ndarray, lesion_count: int | None) -> np.ndarray:
    """Return the indices of the images of `lesion_count` random lesions, or of all lesions."""
    groups, unique_ids = pd.factorize(group_ids)
    lesion_ranks = np.random.default_rng(0).permutation(len(unique_ids))
    return np.flatnonzero(lesion_ranks[groups] < (lesion_count or len(unique_ids)))


def load_features(data_directory: Path, lesion_count: int | None) -> Bunch:
    """Return HAM10000's target and groups, with skfuse's features and the peer's embeddings."""
    ham = load_ham(data_directory)
    ham = select_samples(ham, sample_lesions(ham.groups, lesion_count))
    return Bunch(
        target=np.asarray(ham.target, str),
        groups=pd.factorize(ham.groups)[0],
        features=make_classifier("fast")["features"].fit_transform(ham.images),
        embeddings=embed_with_timm(ham.images),
    )


@torch.inference_mode()
def embed_with_timm(paths: np.ndarray) -> np.ndarray:
    """Return the pooled output of the last layer, with timm's own preprocessing."""
    network = timm.create_model(PEER_MODEL_NAME, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    batches = []
    for batch_paths in np.array_split(paths, 1 + len(paths) // 16):
        pixels = torch.stack([transform(Image.open(path).convert("RGB")) for path in batch_paths])
        batches.append(network(pixels).numpy())
    return np.vstack(batches)


def relabel_lesions(data: Bunch, seed: int) -> np.ndarray:
    """Give `NOISE_RATE` of the lesions another class, which is drawn uniformly."""
    classes, class_indices = np.unique(data.target, return_inverse=True)
    rng = np.random.default_rng(seed)
    lesion_count = data.groups.max() + 1
    relabeled = rng.choice(lesion_count, round(NOISE_RATE * lesion_count), replace=False)
    shifts = np.zeros(lesion_count, int)
    shifts[relabeled] = rng.integers(1, len(classes), len(relabeled))
    return classes[(class_indices + shifts[data.groups]) % len(classes)]


def score_ranking(error_scores: np.ndarray, is_wrong: np.ndarray) -> tuple[float, int]:
    """Return the average precision, and the correct labels among the top `NOISE_RATE`."""
    top_indices = np.argsort(-error_scores)[: round(NOISE_RATE * len(is_wrong))]
    return average_precision_score(is_wrong, error_scores), int((~is_wrong[top_indices]).sum())


def score_cleanlab(
    candidates: list[np.ndarray], labels: np.ndarray, data: Bunch
) -> tuple[float, int]:
    """Return cleanlab's best value of each measure, by lesion, over its scores and `candidates`.

    Each candidate has the probabilities of one classifier.
    """
    _, first_indices = np.unique(data.groups, return_index=True)
    is_wrong = (labels != data.target)[first_indices]
    _, label_codes = np.unique(labels[first_indices], return_inverse=True)
    results = []
    for probabilities, method, is_adjusted in product(candidates, CLEANLAB_METHODS, (False, True)):
        if is_adjusted and method == "confidence_weighted_entropy":  # not supported
            continue
        lesion_probabilities = pd.DataFrame(probabilities).groupby(data.groups).mean().to_numpy()
        quality_scores = get_label_quality_scores(
            label_codes, lesion_probabilities, method=method, adjust_pred_probs=is_adjusted
        )
        results.append(score_ranking(-quality_scores, is_wrong))
    average_precisions, false_alarm_counts = zip(*results, strict=True)
    return max(average_precisions), min(false_alarm_counts)


def predict_peer(data: Bunch, labels: np.ndarray, seed: int, C: float) -> np.ndarray:
    """Return out-of-fold probabilities of an unweighted logistic regression on the embeddings."""
    return cross_val_predict(
        make_pipeline(StandardScaler(), LogisticRegression(C=C, max_iter=500)),
        data.embeddings,
        labels,
        groups=data.groups,
        cv=LesionKFold(5, random_state=seed),
        method="predict_proba",
    )


def iter_label_rows(data: Bunch, seed: int) -> Iterator[TableRow]:
    """Yield the rows of `LABEL_HEADER` for one draw of the wrong labels."""
    labels = relabel_lesions(data, seed)
    folds = LesionKFold(5, random_state=seed)
    result = evaluate(
        FusedClassifier(), data.features, labels, groups=data.groups, cv=folds, n_resamples=2
    )
    issues = find_label_issues(result)
    is_wrong = (labels != data.target)[issues.index]
    error_probabilities = issues["error_probability"].to_numpy()
    yield [seed, "find_label_issues", *score_ranking(error_probabilities, is_wrong)]
    probabilities = result.probabilities.to_numpy()
    yield [seed, "cleanlab, same probabilities", *score_cleanlab([probabilities], labels, data)]
    # An expert would undo the head's class balancing before calling cleanlab.
    _, class_counts = np.unique(labels, return_counts=True)
    posteriors = normalize(probabilities * class_counts, "l1")
    yield [seed, "cleanlab, those times the prior", *score_cleanlab([posteriors], labels, data)]
    peer_probabilities = [predict_peer(data, labels, seed, C) for C in PEER_C_VALUES]
    yield [seed, "cleanlab, timm features", *score_cleanlab(peer_probabilities, labels, data)]


def find_cosine_neighbors(
    queries: np.ndarray, references: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return the (n_queries, NEIGHBOR_COUNT) nearest references that have distinct `groups`."""
    similarities = normalize(queries) @ normalize(references).T
    neighbor_rows = []
    for candidates in np.argsort(-similarities, axis=1)[:, :100]:
        _, first_ranks = np.unique(groups[candidates], return_index=True)
        neighbor_rows.append(candidates[np.sort(first_ranks)[:NEIGHBOR_COUNT]])
    return np.array(neighbor_rows)


def iter_neighbor_rows(data: Bunch, seed: int) -> Iterator[TableRow]:
    """Yield the rows of `NEIGHBOR_HEADER`. The queries are one fold, and the index the others."""
    folds = LesionKFold(5, random_state=seed).split(data.features, data.target, data.groups)
    train_indices, test_indices = next(folds)
    labels = data.target[train_indices]
    groups = data.groups[train_indices]
    references = data.features.iloc[train_indices]
    model = FusedClassifier().fit(references, labels, groups=groups)
    indexes = {
        "SimilarImageIndex": SimilarImageIndex(model),
        "... with prediction_weight=0": SimilarImageIndex(model, prediction_weight=0),
    }
    rows_by_method = {}
    for method, index in indexes.items():
        index.fit(references, labels, groups=groups)
        neighbors = index.find_neighbors(data.features.iloc[test_indices], NEIGHBOR_COUNT)
        rows_by_method[method] = neighbors["row"].to_numpy().reshape(-1, NEIGHBOR_COUNT)
    embeddings_by_method = {
        "Cosine distance, timm embeddings": data.embeddings,
        "... standardized": StandardScaler().fit_transform(data.embeddings),
    }
    for method, embeddings in embeddings_by_method.items():
        rows_by_method[method] = find_cosine_neighbors(
            embeddings[test_indices], embeddings[train_indices], groups
        )
    query_labels = data.target[test_indices]
    for method, rows in rows_by_method.items():
        agreements = pd.Series((labels[rows] == query_labels[:, None]).mean(axis=1))
        yield [method, agreements.groupby(query_labels).mean().mean(), agreements.mean()]


def main() -> None:
    """Print the tables that the command line selects."""
    parser = make_parser(__doc__, ["similar", "labels"])
    parser.add_argument("--lesions", type=int, help="size of a random subsample (default: all)")
    arguments = parser.parse_args()
    data = load_features(arguments.data_directory, arguments.lesions)
    if "similar" in arguments.only:
        neighbor_rows = iter_neighbor_rows(data, FOLD_SEEDS[0])
        print_table("The five nearest lesions", NEIGHBOR_HEADER, neighbor_rows)
    if "labels" in arguments.only:
        label_rows = (row for seed in FOLD_SEEDS for row in iter_label_rows(data, seed))
        print_table("5% of the lesions relabeled at random", LABEL_HEADER, label_rows)


if __name__ == "__main__":
    main()
