"""Type aliases for the inputs of public functions, which are validated at run time."""

import os
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # aliases are evaluated lazily, and `skfuse --help` imports this module
    import numpy as np
    import pandas as pd
    from numpy.typing import ArrayLike
    from sklearn.model_selection import BaseCrossValidator

type FilePath = str | os.PathLike[str]
type Label = Hashable
type RandomStateLike = int | np.random.RandomState | None

# One row for each sample: images (paths, encoded bytes, PIL images or arrays), masks or features.
type Samples = Sequence[object] | np.ndarray | pd.Series | pd.DataFrame

# Lesion or patient ids, or "independent".
type Groups = ArrayLike | str

# A number of folds, a splitter, or (training indices, test indices) pairs.
type CrossValidation = int | BaseCrossValidator | Iterable[tuple[np.ndarray, np.ndarray]]
