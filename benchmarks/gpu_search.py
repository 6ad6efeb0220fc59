"""A cold search over fusions, in skfuse and with timm and scikit-learn, for `benchmarks.gpu`."""

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.kernel_approximation import Nystroem, PolynomialCountSketch
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from skfuse._fusion.fusions import FUSIONS

from .common import Blocks, make_grid_search, make_linear_pipeline
from .loops import embed_files

_MAX_COMPONENT_COUNT = 1000  # of the kernel approximations


def search_with_skfuse(blocks: Blocks, dataset: Bunch) -> float:
    """Search over all fusions of `blocks`, and return the best balanced accuracy."""
    param_grid = {"clf__fusion": np.array(list(FUSIONS), object)}
    search = make_grid_search(make_linear_pipeline(blocks), param_grid, n_jobs=None)
    return search.fit(dataset.images, dataset.target, groups=dataset.groups).best_score_


def search_with_baseline(models: list[torch.nn.Module], dataset: Bunch, batch_size: int) -> float:
    """Embed the images once, search on all cores, and return the best balanced accuracy."""
    features = embed_files(models, dataset.images, batch_size)
    heads = _make_baseline_heads(models[0].num_features, len(features))
    pipeline = Pipeline([("scaler", StandardScaler()), ("clf", heads[0])])
    search = make_grid_search(pipeline, {"clf": heads}, n_jobs=-1)
    return search.fit(features, dataset.target, groups=dataset.groups).best_score_


def _make_baseline_heads(first_block_width: int, n_samples: int) -> list[BaseEstimator]:
    """Return scikit-learn's nearest equivalent of each fusion. None is an exact kernel method."""
    # A strong penalty and a loose tolerance converge in few iterations.
    linear_head = LogisticRegression(C=0.01, class_weight="balanced", tol=1e-3, max_iter=1000)
    block_columns = {"cnn": slice(first_block_width), "vit": slice(first_block_width, None)}
    block_heads = [
        (name, make_pipeline(make_column_transformer(("passthrough", columns)), linear_head))
        for name, columns in block_columns.items()
    ]
    component_count = min(_MAX_COMPONENT_COUNT, n_samples // 2)
    kernel_map = Nystroem("poly", degree=2, n_components=component_count, random_state=0)
    product_map = PolynomialCountSketch(n_components=component_count, random_state=0)
    network_params = {"early_stopping": True, "n_iter_no_change": 3, "random_state": 0}
    network_params["validation_fraction"] = 0.2
    return [
        linear_head,
        VotingClassifier(block_heads, voting="soft"),
        make_pipeline(kernel_map, StandardScaler(), linear_head),
        make_pipeline(product_map, StandardScaler(), linear_head),
        MLPClassifier((128,), **network_params),
        MLPClassifier((128, 64), **network_params),
    ]
