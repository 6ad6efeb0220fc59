"""Random rulers, ink marks and vignettes."""

import numpy as np
import pytest

from skfuse._preprocessing.artifacts import add_ink_marks, add_ruler, add_vignette

ARTIFACTS = [add_ruler, add_ink_marks, add_vignette]


@pytest.mark.parametrize("add_artifact", ARTIFACTS)
def test_artifact_changes_border_but_not_center(add_artifact):
    pixels = np.full((90, 120, 3), 150, np.uint8)
    outputs = np.array([add_artifact(pixels, np.random.default_rng(seed)) for seed in range(20)])
    assert (outputs != 150).any(axis=(1, 2, 3)).all()
    assert (outputs[:, 43:47, 58:62] == 150).mean() > 0.95
    assert (pixels == 150).all()


@pytest.mark.parametrize("add_artifact", ARTIFACTS)
@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 300, 3)])
def test_artifact_preserves_shape_and_dtype(add_artifact, shape):
    output = add_artifact(np.zeros(shape, np.uint8), np.random.default_rng(0))
    assert (output.shape, output.dtype) == (shape, np.uint8)
