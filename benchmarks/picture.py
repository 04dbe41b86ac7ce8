"""Draws the README's picture: phantoms above, and the default model's draws from them below."""

import base64
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from bids_brainsim import BrainSimulator, load_cohort
from bids_brainsim.demo.cohort import write_cohort
from bids_brainsim.report.pictures import Scale

COLUMNS = {"fdg": (["NOR", "AD"], 30, 1.15), "dat": (["NOR", "PD"], 2, 2.3)}  # classes, slice in mm, highest value
MARGIN, ZOOM = 26, 1.5


def tiles(cohort, classes, height, highest):
    scale = Scale(highest, signed=False, units="")
    for label in classes:
        for row in np.flatnonzero(cohort.labels == label)[:2]:
            image = cohort.images[row]
            plane = image.dataobj[:, :, round((height - image.affine[2, 3]) / image.affine[2, 2])]
            png = base64.b64decode(scale.image(np.rot90(plane)).partition(",")[2])
            yield label, np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


def main(target):
    rows = {"Phantom": [], "Synthetic": []}
    for tracer, view in COLUMNS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_cohort(Path(folder), tracer, 60, 2.0, threads=2)
            real = load_cohort(folder)
        synthetic = BrainSimulator(random_state=0).fit(real.images, real.labels).sample(2)
        for row, cohort in zip(rows.values(), (real, synthetic), strict=True):
            row += [(f"{'FDG' if tracer == 'fdg' else 'DaT'} {label}", tile) for label, tile in tiles(cohort, *view)]
    mosaic = Image.fromarray(np.vstack([np.hstack([tile for _, tile in row]) for row in rows.values()]))
    mosaic = mosaic.resize((int(mosaic.width * ZOOM), int(mosaic.height * ZOOM)), Image.Resampling.BICUBIC)
    page = Image.new("RGB", (mosaic.width + 3 * MARGIN, mosaic.height + MARGIN))
    page.paste(mosaic, (3 * MARGIN, MARGIN))
    write = ImageDraw.Draw(page)
    style = {"fill": "white", "font": ImageFont.load_default(15), "anchor": "mm"}
    for number, name in enumerate(rows):
        write.text((1.6 * MARGIN, MARGIN + (number + 0.5) * mosaic.height / 2), name, **style)
    for number, (name, _) in enumerate(rows["Phantom"]):
        write.text((3 * MARGIN + (number + 0.5) * mosaic.width / len(rows["Phantom"]), MARGIN / 2), name, **style)
    page.save(target, quality=88)


if __name__ == "__main__":
    main(*sys.argv[1:])
