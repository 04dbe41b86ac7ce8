"""The same job with the paper's authors' package, through its documented interface. It runs in its own environment.

python peer_script.py BIDS_DIR OUTPUT_DIR L N_PER_CLASS
"""

import sys
from pathlib import Path

import numpy as np
from brainSimulator import BrainSimulator
from plain_script import load, save


def main(bids_dir, output_dir, n_components, per_class):
    data, labels, like = load(bids_dir)
    names, codes = np.unique(labels, return_inverse=True)
    simulator = BrainSimulator(algorithm="PCA", method="mvnormal", n_comp=int(n_components))
    drawn = simulator.generateDataset(data, codes, N=int(per_class), classes=list(range(len(names))))
    images, classes = sorted(drawn, key=np.ndim, reverse=True)
    Path(output_dir).mkdir(parents=True)
    for number, (values, code) in enumerate(zip(images, classes, strict=True)):
        save(output_dir, names[int(code)], number, values, like)


if __name__ == "__main__":
    main(*sys.argv[1:])
