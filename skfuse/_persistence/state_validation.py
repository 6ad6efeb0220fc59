"""Validation of the attributes of allowlisted classes that scikit-learn uses without checks."""

import numpy as np
from sklearn.base import BaseEstimator

from .types import State

# These attributes name a method to call, which could otherwise be one that writes a file.
_METHOD_ATTRIBUTES = ("stack_method", "stack_method_", "response_method", "_response_method")
_ALLOWED_METHODS = {
    None,
    "auto",
    "decision_function",
    "predict",
    "predict_log_proba",
    "predict_proba",
}


def check_state(instance: BaseEstimator, state: object) -> None:
    """Raise a ValueError if `state` could not have resulted from fitting `instance`."""
    if not isinstance(state, dict):
        return
    _check_method_names(state)
    # Compiled code traverses a tree without bounds checks.
    class_name = type(instance).__name__
    if class_name == "Tree":
        _check_decision_tree(state, instance.n_features)
    elif class_name == "TreePredictor":
        tree_nodes = state["nodes"]
        _check_tree_nodes(tree_nodes, tree_nodes["is_leaf"] == 0, ("left", "right"), "feature_idx")


def _check_method_names(state: State) -> None:
    for attribute_name in _METHOD_ATTRIBUTES:
        value = state.get(attribute_name)
        method_names = value if isinstance(value, list | tuple) else [value]
        if not set(method_names) <= _ALLOWED_METHODS:
            raise ValueError(f"{attribute_name} must name a prediction method; got {value!r}.")


def _check_decision_tree(state: State, feature_count: int) -> None:
    tree_nodes = state["nodes"]
    is_split = tree_nodes["left_child"] != -1
    _check_tree_nodes(tree_nodes, is_split, ("left_child", "right_child"), "feature")
    if state["node_count"] != len(tree_nodes):
        raise ValueError(f"node_count must be {len(tree_nodes)}; got {state['node_count']}.")
    max_feature_index = tree_nodes["feature"].max()
    if max_feature_index >= feature_count:
        raise ValueError(f"Feature indices must be below {feature_count}; got {max_feature_index}.")


def _check_tree_nodes(
    tree_nodes: np.ndarray, is_split: np.ndarray, child_fields: tuple[str, str], feature_field: str
) -> None:
    """Require a root, and that each split has a feature and children later in `tree_nodes`."""
    split_indices = np.flatnonzero(is_split)
    child_indices = np.stack([tree_nodes[field][split_indices] for field in child_fields])
    has_valid_child = (child_indices > split_indices) & (child_indices < len(tree_nodes))
    has_valid_feature = tree_nodes[feature_field][split_indices] >= 0
    if not (len(tree_nodes) and has_valid_child.all() and has_valid_feature.all()):
        raise ValueError("A tree is empty, or has a child or feature index that is out of range.")
