"""Classical and deep image features, fused in scikit-learn style."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._asurf.extractor import HessianASURFExtractor as HessianASURFExtractor
    from ._embedding.module_embedder import ModuleEmbedder as ModuleEmbedder
    from ._embedding.timm_embedders import CNNEmbedder as CNNEmbedder
    from ._embedding.timm_embedders import ViTEmbedder as ViTEmbedder
    from ._export.exporter import export_onnx as export_onnx
    from ._fusion.classifier import FusedClassifier as FusedClassifier
    from ._fusion.concat import FeatureConcat as FeatureConcat
    from ._measuring.measurer import LesionMeasurer as LesionMeasurer
    from ._persistence.archive import load as load
    from ._persistence.archive import save as save
    from ._preprocessing.augmenter import ImageAugmenter as ImageAugmenter
    from ._preprocessing.preprocessor import ImagePreprocessor as ImagePreprocessor
    from ._preprocessing.tabular import TabularEncoder as TabularEncoder
    from ._presets.classifiers import make_classifier as make_classifier
    from ._screening.detector import FamiliarityCheck as FamiliarityCheck
    from ._screening.screening import screen as screen
    from ._segmentation.cropper import LesionCropper as LesionCropper
    from ._segmentation.segmenter import HybridSegmenter as HybridSegmenter
    from ._torch.model_cache import free_networks as free_networks
    from ._tuning.classifier import FineTunedClassifier as FineTunedClassifier

# Public names are imported on first access (PEP 562), so that `import skfuse` and `skfuse --help`
# import neither scikit-learn nor torch.
_MODULE_BY_NAME = {
    "CNNEmbedder": "_embedding.timm_embedders",
    "FamiliarityCheck": "_screening.detector",
    "FeatureConcat": "_fusion.concat",
    "FineTunedClassifier": "_tuning.classifier",
    "FusedClassifier": "_fusion.classifier",
    "HessianASURFExtractor": "_asurf.extractor",
    "HybridSegmenter": "_segmentation.segmenter",
    "ImageAugmenter": "_preprocessing.augmenter",
    "ImagePreprocessor": "_preprocessing.preprocessor",
    "LesionCropper": "_segmentation.cropper",
    "LesionMeasurer": "_measuring.measurer",
    "ModuleEmbedder": "_embedding.module_embedder",
    "TabularEncoder": "_preprocessing.tabular",
    "ViTEmbedder": "_embedding.timm_embedders",
    "export_onnx": "_export.exporter",
    "free_networks": "_torch.model_cache",
    "load": "_persistence.archive",
    "make_classifier": "_presets.classifiers",
    "save": "_persistence.archive",
    "screen": "_screening.screening",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    """Import and return a public name, or `__version__`."""
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f".{_MODULE_BY_NAME[name]}", __name__)
    return getattr(module, name)


def __dir__() -> list[str]:
    """List the public names, including those that are not imported yet."""
    return __all__
