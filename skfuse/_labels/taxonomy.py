"""The taxonomy of diagnoses: display names, synonyms and broader diagnoses.

The names are in ``diagnoses.toml`` and ``isic_hierarchy.toml``. A diagnosis may have several
parents, because the classes of HAM10000 and MILK10k cut across the ISIC Archive's hierarchy.
"""

import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from .._utils.typing import Label

MILK10K_CLASSES = [
    "akiec", "bcc", "ben_oth", "bkl", "df", "inf", "mal_oth", "mel", "nv", "sccka", "vasc",
]  # fmt: skip
_ROOT_CODES = ("benign", "indeterminate", "malignant")
_RESIDUAL_CLASS_BY_ROOT = {"benign": "ben_oth", "malignant": "mal_oth"}


class _Taxonomy:
    """A directed acyclic graph of diagnoses, each of which is identified by a code."""

    def __init__(self) -> None:
        self.code_by_name: dict[str, str] = {}
        self.display_names: dict[str, str] = {}
        self.parent_codes: dict[str, list[str]] = defaultdict(list)
        diagnoses = _read_toml("diagnoses.toml")
        isic_hierarchy = _read_toml("isic_hierarchy.toml")
        for code, names in diagnoses["names"].items():
            self.display_names[code] = names[0]
            self.code_by_name |= {_normalize_label(name): code for name in [code, *names]}
        self._add_subtypes(isic_hierarchy)
        self._add_subtypes(diagnoses["subtypes"])
        # The ISIC Archive's first two levels, except where the second is a class, as melanoma is.
        second_level = [name for code in _ROOT_CODES for name in isic_hierarchy[code]]
        self.category_codes = {*_ROOT_CODES, *map(self._add_name, second_level)}
        self.category_codes -= set(MILK10K_CLASSES)
        self._add_residual_classes()

    def list_ancestors(self, code: str) -> list[str]:
        """List `code` and its ancestors, each before its own ancestors."""
        codes = [code]
        for parent_code in self.parent_codes[code]:
            codes += self.list_ancestors(parent_code)
        last_occurrences = dict.fromkeys(reversed(codes))
        return list(reversed(last_occurrences))

    def _add_name(self, name: str) -> str:
        """Return the code of `name`. A new name becomes a diagnosis."""
        normalized_name = _normalize_label(name)
        code = self.code_by_name.setdefault(normalized_name, normalized_name)
        self.display_names.setdefault(code, name)
        return code

    def _add_subtypes(self, subtypes_by_name: dict[str, list[str]]) -> None:
        for parent_name, subtype_names in subtypes_by_name.items():
            parent_code = self._add_name(parent_name)
            for code in map(self._add_name, subtype_names):
                if code != parent_code:  # "melanoma, NOS" is a synonym of its parent
                    self.parent_codes[code].append(parent_code)

    def _add_residual_classes(self) -> None:
        """Add the diagnoses that overlap no class of MILK10k to ben_oth or mal_oth."""
        ancestors_by_code = {code: self.list_ancestors(code) for code in self.display_names}
        overlapping_codes = set()
        for ancestor_codes in ancestors_by_code.values():
            if not set(ancestor_codes).isdisjoint(MILK10K_CLASSES):
                overlapping_codes.update(ancestor_codes)
        for code, ancestor_codes in ancestors_by_code.items():
            residual_class = _RESIDUAL_CLASS_BY_ROOT.get(ancestor_codes[-1])
            if residual_class and code not in overlapping_codes:
                self.parent_codes[code].append(residual_class)


def get_diagnosis_code(label: object) -> str | None:
    """Return the taxonomy's code for `label`, or None if it is not a known diagnosis."""
    if not isinstance(label, str):
        return None
    return _load_taxonomy().code_by_name.get(_normalize_label(label))


def list_ancestors(label: object) -> list[str]:
    """List the code of `label` and those of its ancestors, nearest first; none if it is unknown.

    Examples
    --------
    >>> list_ancestors("Seborrheic_Keratosis")
    ['sk', 'bkl', 'benign epidermal proliferations', 'benign']
    """
    diagnosis_code = get_diagnosis_code(label)
    return [] if diagnosis_code is None else _load_taxonomy().list_ancestors(diagnosis_code)


def is_category(label: object) -> bool:
    """Return whether `label` names a category of diagnoses, such as "benign", not a diagnosis."""
    return get_diagnosis_code(label) in _load_taxonomy().category_codes


def is_malignant(label: object) -> bool | None:
    """Return whether `label` is a malignant diagnosis; None if it is unknown or indeterminate."""
    ancestor_codes = list_ancestors(label)
    if "malignant" in ancestor_codes:
        return True
    return False if "benign" in ancestor_codes else None


def list_unknown_labels(labels: Iterable[Label]) -> list[Label]:
    """List the `labels` that are not known to be either benign or malignant."""
    return [label for label in labels if is_malignant(label) is None]


def get_display_name(label: object) -> str:
    """Return the full name of a known diagnosis, or else `label` as a string."""
    diagnosis_code = get_diagnosis_code(label)
    return str(label) if diagnosis_code is None else _load_taxonomy().display_names[diagnosis_code]


def list_subtypes(name: Label, labels: Iterable[Label]) -> list[Label]:
    """List the `labels` that equal `name`, or are a synonym or a subtype of it.

    Examples
    --------
    >>> list_subtypes("malignant", ["bcc", "MEL", "nv"])
    ['bcc', 'MEL']
    """
    diagnosis_code = get_diagnosis_code(name)
    return [label for label in labels if label == name or diagnosis_code in list_ancestors(label)]


@cache
def _load_taxonomy() -> _Taxonomy:
    return _Taxonomy()


def _read_toml(file_name: str) -> dict:
    return tomllib.loads(files(__package__).joinpath(file_name).read_text(encoding="utf-8"))


def _normalize_label(label: str) -> str:
    """Normalize Unicode forms, letter case, punctuation and the British spelling of "nevus".

    Signs and question marks are kept, because "mel-" and "mel?" do not mean melanoma.
    """
    folded_text = unicodedata.normalize("NFKC", label).strip().casefold()
    normalized_text = re.sub("['\N{RIGHT SINGLE QUOTATION MARK}]", "", folded_text)
    normalized_text = normalized_text.replace("naev", "nev")
    # A hyphen that is attached to only one word is a sign, not a separator.
    normalized_text = re.sub(
        r"(?<!\w)-(?!\s)|(?<!\s)-(?![\w\s])|-$", "\N{MINUS SIGN}", normalized_text
    )
    return re.sub(r"([^\w+?\N{MINUS SIGN}]|_)+", " ", normalized_text).strip()
