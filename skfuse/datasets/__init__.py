"""Loaders for public data sets and your own images, and a generator of synthetic lesions.

Every loader returns a `sklearn.utils.Bunch` with one row per image in each of these fields:
``images`` (paths), ``target`` (class labels), ``groups`` (lesion or patient ids), ``masks``
(paths) and ``frame`` (a DataFrame of metadata). ``target``, ``groups`` and ``masks`` are None if
the data set has none. `concat_datasets` joins several data sets, and adds ``sources``.

Each data set has a module, and the loaders share three subpackages: ``_discovery`` finds images
and pairs them with masks, ``_metadata`` reads labels and ids from tables, and ``_text``
normalizes cells and column names. To add a loader, follow ``_milk10k.py`` and export it here. The
command line detects it once it is listed in ``PUBLIC_DATASETS`` in ``skfuse/_cli/data_loading.py``.
"""

from ._concat.concat import concat_datasets
from ._fetch import fetch_ham10000, fetch_isic2017
from ._ham10000 import load_ham10000
from ._image_folder import load_image_folder
from ._isic import load_isic2017, load_isic2018
from ._milk10k import load_milk10k
from ._ph2 import load_ph2
from ._synthetic import make_lesions

__all__ = [
    "concat_datasets",
    "fetch_ham10000",
    "fetch_isic2017",
    "load_ham10000",
    "load_image_folder",
    "load_isic2017",
    "load_isic2018",
    "load_milk10k",
    "load_ph2",
    "make_lesions",
]
