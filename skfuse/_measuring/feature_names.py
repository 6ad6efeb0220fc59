"""The names of the measurements. This module imports neither OpenCV nor scikit-image."""

# The exponent of the length unit, for the columns that have one.
LENGTH_EXPONENTS = {"area": 2, "diameter": 1, "perimeter": 1}
SHAPE_COLUMNS = (*LENGTH_EXPONENTS, "eccentricity", "asymmetry", "border_irregularity", "solidity")
APPEARANCE_COLUMNS = (
    "border_contrast",
    "border_sharpness",
    "color_asymmetry",
    "color_spread",
    "color_variety",
    "lightness",
    "redness",
    "yellowness",
    "texture_contrast",
    "texture_homogeneity",
    "texture_entropy",
)
COLUMNS = SHAPE_COLUMNS + APPEARANCE_COLUMNS
