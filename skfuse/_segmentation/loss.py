"""The boundary-weighted segmentation loss, after F3Net (Wei et al., 2020)."""

from collections.abc import Sequence

import torch
from torch.nn import functional as F

from .layers import resize_bilinear

BOUNDARY_WINDOW_SIZE = 31
_HEAD_WEIGHTS = (0.5, 0.2, 0.3)  # In the order of `HybridNetwork.compute_head_logits`.


def compute_boundary_weights(
    masks: torch.Tensor, window_size: int = BOUNDARY_WINDOW_SIZE
) -> torch.Tensor:
    """Return 1 + 5 * |local mean - mask| for masks of shape (n, 1, H, W)."""
    padding = window_size // 2
    local_means = F.avg_pool2d(masks, (1, window_size), stride=1, padding=(0, padding))
    local_means = F.avg_pool2d(local_means, (window_size, 1), stride=1, padding=(padding, 0))
    return 1 + 5 * (local_means - masks).abs()


def compute_mask_loss(
    head_logits: Sequence[torch.Tensor],
    masks: torch.Tensor,
    window_size: int = BOUNDARY_WINDOW_SIZE,
) -> torch.Tensor:
    """Return the weighted sum, over the three heads, of cross-entropy and IoU loss."""
    masks = masks.contiguous()
    pixel_weights = compute_boundary_weights(masks, window_size)
    resized_logits = [resize_bilinear(logits.float(), masks.shape[2:]) for logits in head_logits]
    # With three channels, the channels-last layout would not vectorize.
    logits = torch.cat(resized_logits, dim=1).contiguous()

    targets = masks.expand_as(logits)
    pixel_losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    cross_entropy = (pixel_weights * pixel_losses).sum(dim=(2, 3)) / pixel_weights.sum(dim=(2, 3))

    # For binary masks, the minimum equals the usual product. For soft masks, it makes the
    # loss minimal where the probabilities equal the mask.
    probabilities = logits.sigmoid()
    intersection = (pixel_weights * torch.minimum(probabilities, masks)).sum(dim=(2, 3))
    union = (pixel_weights * (probabilities + masks)).sum(dim=(2, 3)) - intersection

    head_losses = (cross_entropy + 1 - (intersection + 1) / (union + 1)).mean(dim=0)
    weighted_losses = [
        head_loss * head_weight
        for head_loss, head_weight in zip(head_losses, _HEAD_WEIGHTS, strict=True)
    ]
    return torch.stack(weighted_losses).sum()
