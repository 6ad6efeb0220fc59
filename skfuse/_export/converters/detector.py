"""The converter of the out-of-distribution detector."""

from ..._screening.detector import FamiliarityCheck
from ..._screening.neighbors import NeighborIndex
from ..context import STORED_SAMPLES_REASON, Data, ExportContext, NoveltyScores
from ..graph.tensor import Tensor, stack
from ..graph.weights import multiply_matrix


def convert_detector(context: ExportContext, detector: FamiliarityCheck, X: Data) -> Tensor:
    """Record the detector's distances in `context`, and return the features unchanged."""
    features = context.read_matrix(detector, X)
    input_distances = []
    for columns, reference, typical_distance in detector._list_input_indexes():
        neighbor_index = NeighborIndex(**reference)
        if neighbor_index.n_neighbors > 1:  # only in model files of state version 3
            context.reject(detector, STORED_SAMPLES_REASON)
        distances = _compute_distances(neighbor_index, features.take(columns, axis=1))
        input_distances.append(distances / typical_distance)
    max_distances = stack(input_distances).max()
    context.novelty_scores.append(
        NoveltyScores(max_distances, detector.doubtful_, detector.unfamiliar_)
    )
    return features


def _compute_distances(neighbor_index: NeighborIndex, samples: Tensor) -> Tensor:
    standardized = (samples - neighbor_index.mean) / neighbor_index.scale
    scores = multiply_matrix(standardized, neighbor_index.axes)
    residuals = standardized - multiply_matrix(scores, neighbor_index.axes.T)
    point_differences = scores.unsqueeze(1) - neighbor_index.points
    point_distances = (point_differences * point_differences).sum(axis=2)
    nearest_distances = point_distances.apply("ReduceMin", [1], keepdims=0)
    squared_residuals = (residuals * residuals).sum(axis=1)
    return (neighbor_index.subspace_weight * nearest_distances + squared_residuals).apply("Sqrt")
