from pathlib import Path


def create_empty_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def list_relative_paths(root, paths):
    """Return `paths` relative to `root`, with None unchanged."""
    return [None if path is None else Path(path).relative_to(root).as_posix() for path in paths]


def make_table(*file_names):
    """Return CSV text that gives each file the label "nv"."""
    return "file,label\n" + "".join(f"{name},nv\n" for name in file_names)
