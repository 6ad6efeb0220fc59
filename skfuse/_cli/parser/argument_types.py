"""Convert the text of an option to its value."""

from argparse import ArgumentTypeError


def parse_fraction(text: str) -> float:
    is_decimal = text.replace(".", "", 1).isdecimal()
    if not is_decimal or not 0 < float(text) < 1:
        raise ArgumentTypeError(f"expected a fraction between 0 and 1, such as 0.9; got {text!r}")
    return float(text)


def parse_sensitivity(text: str) -> tuple[str, float]:
    class_text, _, fraction_text = text.rpartition("=")
    if not class_text:
        raise ArgumentTypeError(f"expected CLASS=FRACTION, such as mel=0.95; got {text!r}")
    return class_text, parse_fraction(fraction_text)


def parse_label_pair(text: str) -> tuple[str, str]:
    source_label, _, target_label = text.rpartition("=")
    if not (source_label.strip() and target_label.strip()):
        raise ArgumentTypeError(f"expected FROM=TO, such as scc=akiec; got {text!r}")
    return source_label.strip(), target_label.strip()


def parse_column_names(text: str) -> list[str]:
    column_names = [name.strip().lower() for name in text.split(",")]
    if not all(column_names):
        raise ArgumentTypeError(f"expected column names, such as age,sex,site; got {text!r}")
    return list(dict.fromkeys(column_names))
