from pathlib import Path

import pandas as pd
from PIL import Image

from skfuse._cli.main import main
from skfuse._cli.parser import make_parser


def run_command(command_line):
    """Run `skfuse` in this process, and return its exit status."""
    return main(command_line.split())


def write_image(pixels, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_dataset(directory, images, labels, **columns):
    """Write the images as <index>.png, and a metadata.csv with a lesion for each."""
    for index, image in enumerate(images):
        write_image(image, f"{directory}/{index}.png")
    indices = range(len(images))
    table = pd.DataFrame({"file": indices, "lesion_id": indices, "label": labels, **columns})
    table.to_csv(f"{directory}/metadata.csv", index=False)


def parse_command(command_line):
    return make_parser().parse_args(command_line.split())
