"""A fusion that is added as CONTRIBUTING.md describes."""

import numpy as np
import pandas as pd
import torch
from torch import nn

from skfuse import FusedClassifier
from skfuse._fusion.fusions import FUSIONS, Fusion


class DropoutLayer(nn.Module):
    def __init__(self, widths, class_count, rank):
        super().__init__()
        self.dropout = nn.Dropout(0.5)
        self.out = nn.Linear(sum(widths), class_count)

    def forward(self, blocks):
        return self.out(self.dropout(torch.cat(blocks, dim=1)))


def test_layer_with_dropout_and_bias_predicts_deterministically(monkeypatch):
    fusion = Fusion(default_strength=1, get_layer=lambda: DropoutLayer)
    monkeypatch.setitem(FUSIONS, "dropout", fusion)
    y = np.arange(60) % 2
    values = np.random.default_rng(0).normal(size=(60, 2)) + 3 * y[:, None]
    X = pd.DataFrame(values, columns=["first__x", "second__x"])
    model = FusedClassifier(fusion="dropout").fit(X, y)
    assert model.score(X, y) > 0.9
    np.testing.assert_array_equal(model.predict_proba(X), model.predict_proba(X))
