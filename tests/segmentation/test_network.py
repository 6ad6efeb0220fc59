import pytest
import torch

from skfuse._segmentation.layers import FUSIONS
from skfuse._segmentation.loss import compute_boundary_weights, compute_mask_loss
from skfuse._segmentation.network import Architecture, HybridNetwork
from skfuse._torch.backbones import find_backbone


@pytest.fixture
def masks(lesions):
    return torch.tensor(lesions.masks[:2, None]).float()


def test_parameter_count_grows_with_fusion_and_matches_paper():
    cnn = find_backbone("resnet34")
    vit = find_backbone("deit_small_patch16_224")
    parameter_counts = []
    for fusion in FUSIONS:
        with torch.device("meta"):
            network = HybridNetwork(Architecture(cnn, vit, 8, fusion, 1, (192, 256), sharpen=False))
            head_logits = network.compute_head_logits(torch.zeros(2, 3, 192, 256))
        output_sizes = [tuple(logits.shape[2:]) for logits in head_logits]
        assert output_sizes == [(48, 64), (48, 64), (12, 16)]
        parameter_counts.append(sum(parameter.numel() for parameter in network.parameters()))
    assert parameter_counts == sorted(set(parameter_counts))
    assert round(parameter_counts[-1] / 1e6, 1) == 26.3


def test_boundary_weights_match_two_dimensional_pooling(masks):
    local_means = torch.nn.functional.avg_pool2d(masks, 31, stride=1, padding=15)
    torch.testing.assert_close(compute_boundary_weights(masks), 1 + 5 * (local_means - masks).abs())


def test_loss_is_zero_for_correct_logits(masks):
    correct_logits = 40 * masks - 20
    assert compute_mask_loss([correct_logits] * 3, masks) < 1e-5


@pytest.mark.parametrize(("head_index", "expected_weight"), [(0, 0.5), (1, 0.2), (2, 0.3)])
def test_loss_applies_head_weights(masks, head_index, expected_weight):
    zero_logits = torch.zeros_like(masks)
    total_loss = compute_mask_loss([zero_logits] * 3, masks)
    head_logits = [40 * masks - 20] * 3
    head_logits[head_index] = zero_logits
    actual_weight = float(compute_mask_loss(head_logits, masks) / total_loss)
    assert actual_weight == pytest.approx(expected_weight, abs=1e-4)
