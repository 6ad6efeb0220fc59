"""Tests on real data sets. They require SKFUSE_DATA, whose layout is in docs/benchmarks.md."""

import numpy as np
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.pipeline import make_pipeline

from skfuse import CNNEmbedder, FeatureConcat, FusedClassifier, HessianASURFExtractor, ViTEmbedder
from skfuse.datasets import load_ham10000, load_isic2017
from skfuse.io import read_mask


def test_ham10000_has_expected_counts(data_dir):
    ham = load_ham10000(data_dir / "HAM10000")
    assert len(ham.images) == len(ham.masks) == 10015
    assert ham.frame["lesion_id"].nunique() - len(set(ham.groups)) == 18
    assert ham.frame["age"].isna().sum() == 57


def test_isic2017_splits_have_expected_sizes(data_dir):
    splits = [load_isic2017(data_dir / "ISIC2017", name) for name in ("train", "val", "test")]
    assert [len(split.masks) for split in splits] == [2000, 150, 600]


def test_palette_masks_have_lesion_as_foreground(data_dir):
    masks = [read_mask(path) for path in (data_dir / "full_size/ham10000").glob("*.png")]
    mean_mask = np.mean(masks, axis=0)
    assert mean_mask[225, 300] > 0.9
    assert mean_mask[0, 0] < 0.1


def test_full_size_and_downscaled_images_give_similar_outputs(data_dir, pretrained):
    frame = load_ham10000(data_dir / "HAM10000").frame.set_index("image_id")
    full_size_paths = sorted((data_dir / "full_size/ham10000").glob("*.jpg"))
    test_frame = frame.loc[[path.stem for path in full_size_paths]]
    is_test_lesion = frame["lesion_id"].isin(test_frame["lesion_id"])
    train_frame = frame[~is_test_lesion].groupby("dx").head(60)
    blocks = [("cnn", CNNEmbedder()), ("vit", ViTEmbedder()), ("asurf", HessianASURFExtractor())]
    model = make_pipeline(FeatureConcat(blocks), FusedClassifier())
    model.fit(train_frame["image"], train_frame["dx"])

    full_size_features = model[0].transform(full_size_paths)
    downscaled_features = model[0].transform(test_frame["image"])
    for block_name, min_similarity in [("cnn", 0.9), ("vit", 0.95), ("asurf", 0.8)]:
        similarities = cosine_similarity(
            full_size_features.filter(like=f"{block_name}__"),
            downscaled_features.filter(like=f"{block_name}__"),
        )
        assert similarities.diagonal().min() > min_similarity
        assert (similarities.argmax(axis=1) == np.arange(len(full_size_paths))).all()
    agreement = np.mean(
        model[1].predict(full_size_features) == model[1].predict(downscaled_features)
    )
    assert agreement >= 0.85
