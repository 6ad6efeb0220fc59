"""Group-aware splits, which keep all images of a lesion in the same subset."""

from ._sources import LeaveOneSourceOut
from ._split import LesionKFold, lesion_train_test_split

__all__ = ["LeaveOneSourceOut", "LesionKFold", "lesion_train_test_split"]
