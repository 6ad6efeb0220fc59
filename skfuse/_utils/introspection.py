"""Inspection of an object's class."""


def is_skfuse_object(value: object) -> bool:
    """Return whether `value` is an instance of a class of skfuse, or of a subclass of one."""
    return any(base.__module__.startswith("skfuse.") for base in type(value).__mro__)
