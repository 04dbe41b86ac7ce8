"""Draws the README's picture: real [11C]PBR28 scans above, and the default model's subjects below.

python benchmarks/picture.py BIDS_DIR docs/pbr28.jpg

BIDS_DIR is as for real_pet.py. The picture shows the first scans and draws of each class, so none is picked for its
looks.
"""

import sys

import nibabel as nib
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from bids_brainsim import BrainSimulator, load_cohort
from bids_brainsim.report.pictures import HEAT

CLASSES = {"control": "Control", "HD": "Gene carrier"}
PER_CLASS, HEIGHT_MM, SUVR_RANGE = 3, 0, (0.4, 1.6)
# In pixels: one slice; and the margins for the rows' names, the columns' names and the colour bar.
WIDTH, HEIGHT, LEFT, TOP, RIGHT = 146, 175, 84, 26, 70


def coloured(suvr: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """On the one colour scale, with the array's second axis upwards."""
    values = np.asarray(Image.fromarray(np.rot90(suvr).astype("f4")).resize(size, Image.Resampling.BICUBIC))
    channels = np.transpose([ImageColor.getrgb(colour) for colour in HEAT])
    stops = np.linspace(*SUVR_RANGE, len(HEAT))
    return Image.fromarray(np.dstack([np.interp(values, stops, channel) for channel in channels]).astype("u1"))


def axial_slice(image: nib.Nifti1Image) -> np.ndarray:
    """Through the basal ganglia, with the subject's left on the left."""
    image = nib.as_closest_canonical(image)
    return image.get_fdata()[:, :, round((HEIGHT_MM - image.affine[2, 3]) / image.affine[2, 2])]


def main(bids_dir: str, target: str) -> None:
    real = load_cohort(bids_dir)
    cohorts = {"Real": real, "Synthetic": BrainSimulator(random_state=0).fit(real).sample(PER_CLASS)}
    right = LEFT + WIDTH * PER_CLASS * len(CLASSES)
    page = Image.new("RGB", (right + RIGHT, TOP + 2 * HEIGHT))

    def write(x: float, y: float, text: str) -> None:
        ImageDraw.Draw(page).text((x, y), text, "white", ImageFont.load_default(15), anchor="mm")

    for line, (name, cohort) in enumerate(cohorts.items()):
        write(LEFT / 2, TOP + (line + 0.5) * HEIGHT, name)
        rows = [row for label in CLASSES for row in np.flatnonzero(cohort.labels == label)[:PER_CLASS]]
        for column, row in enumerate(rows):
            tile = coloured(axial_slice(cohort.images[row]), (WIDTH, HEIGHT))
            page.paste(tile, (LEFT + column * WIDTH, TOP + line * HEIGHT))
            if cohort is real:
                write(LEFT + (column + 0.5) * WIDTH, TOP / 2, CLASSES[cohort.labels[row]])
    bar_top = TOP + HEIGHT // 2
    page.paste(coloured(np.linspace(*SUVR_RANGE)[None], (14, HEIGHT)), (right + 10, bar_top))
    write(right + 30, bar_top - 24, "SUVR")
    for value, y in zip(SUVR_RANGE, (bar_top + HEIGHT, bar_top), strict=True):
        write(right + 42, y, f"{value}")
    page.save(target, quality=88)


if __name__ == "__main__":
    main(*sys.argv[1:])
