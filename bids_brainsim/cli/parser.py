"""The options of bids-brainsim. Nothing heavy is imported here, so that --help is quick."""

import argparse
from collections.abc import Sequence
from typing import Any

from bids_brainsim.cli import values
from bids_brainsim.io.bids.query import NORMALIZATIONS, Query
from bids_brainsim.models.config import DECOMPOSITIONS
from bids_brainsim.models.registry import MODELS
from bids_brainsim.version import __version__

# Other BIDS Apps' names for the same options. They work, but --help does not list them.
_ALIASES = {
    "--skip-bids-validator": "--skip-bids-validation",
    "--n-cpus": "--nprocs",
    "--nthreads": "--nprocs",
    "--participant-labels": "--participant-label",
}


def parse(words: Sequence[str]) -> argparse.Namespace:
    return build_parser().parse_args([_with_dashes(word) for word in words])


def _with_dashes(word: str) -> str:
    if not word.startswith("--"):
        return word
    option, equals, value = word.partition("=")
    option = option.replace("_", "-")
    return _ALIASES.get(option, option) + equals + value


def build_parser() -> argparse.ArgumentParser:
    parser = values.Parser(
        prog="bids-brainsim",
        usage="%(prog)s BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        description="Fit a model to each class of a cohort of registered brain images, and write synthetic subjects "
        "as a BIDS derivatives dataset.",
        epilog="Long options take dashes or underscores.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("bids_dir", metavar="BIDS_DIR", type=values.path, help="the dataset of registered images")
    add("output_dir", metavar="OUTPUT_DIR", type=values.path, help="where the synthetic dataset goes")
    add("analysis_level", metavar="LEVEL", help="group does the whole job; participant only checks and normalizes")
    add("--version", action="version", version=f"%(prog)s {__version__}")
    for title, add_options in (
        ("which images", _selection),
        ("classes", _classes),
        ("intensities and voxels", _intensities),
        ("model", _model),
        ("cohorts made to order", _orders),
        ("evaluation", _evaluation),
        ("output", _output),
        ("running", _running),
    ):
        add_options(parser.add_argument_group(title).add_argument)
    return parser


def _selection(add: Any) -> None:
    add("--participant-label", nargs="+", action="extend", metavar="LABEL", help="use only these participants")
    add("--session-label", nargs="+", action="extend", metavar="LABEL", help="use only these sessions")
    add("--tracer-label", metavar="LABEL", help="the tracer, such as FDG")
    add("--space", metavar="LABEL", help="the template space; none for names without one")
    add("--suffix", help="the kind of image, such as pet or probseg (default: the only one, PET first)")
    add("--bids-filter-file", type=values.path, metavar="FILE", help="JSON of entities to match; null means absent")
    add("--skip-bids-validation", action="store_true", help="do not require a valid dataset_description.json")


def _classes(add: Any) -> None:
    add(
        "--labels",
        type=values.path,
        metavar="FILE",
        help="a table, or the raw BIDS folder that holds the tables; an image column replaces the search for scans "
        "(default: BIDS_DIR's participants.tsv and sessions.tsv)",
    )
    add(
        "--label-column",
        metavar="NAME",
        help="the class column; none for one class (default: group, diagnosis, dx, condition, class or label)",
    )
    add("--classes", nargs="+", action="extend", metavar="CLASS", help="use only these classes")
    add(
        "--min-class-size",
        type=values.positive,
        default=Query.min_class_size,
        metavar="N",
        help="the fewest people in a class, never under 3 (default: %(default)s)",
    )


def _intensities(add: Any) -> None:
    add(
        "--normalization",
        choices=NORMALIZATIONS,
        default=Query.normalization,
        help="intensity normalization (default: auto, which is max for PET and SPECT not in SUVR, and otherwise none)",
    )
    add("--reference-mask", type=values.path, metavar="FILE", help="the region for --normalization reference")
    add("--mask", type=values.path, metavar="FILE", help="the voxels to model (default: non-zero in half of a class)")
    add("--frames", nargs=2, type=float, metavar=("START", "END"), help="the seconds of a dynamic scan to average")


def _model(add: Any) -> None:
    add("--model", choices=MODELS, default=MODELS[0], help="the class model (default: %(default)s)")
    add(
        "-L",
        "--components",
        type=values.components,
        default="auto",
        metavar="{auto,all,N}",
        help="the number of eigenbrains (default: %(default)s)",
    )

    add("--decomposition", choices=DECOMPOSITIONS, default=DECOMPOSITIONS[0], help="the basis (default: %(default)s)")
    add("--standardize", action="store_true", help="scale voxels to unit variance for the decomposition")
    add("--save-model", type=values.path, metavar="FILE", help="keep the fitted model as one .npz file")
    add("--from-model", type=values.path, metavar="FILE", help="draw from a saved model; BIDS_DIR is not read")


def _orders(add: Any) -> None:
    add(
        "--covariates",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="columns to condition on; COLUMN:numeric or COLUMN:categorical sets the type",
    )
    add("--design", type=values.path, metavar="FILE", help="a table of the subjects to draw: class and covariates")
    add("--null", action="store_true", help="give every class the same distribution")
    add(
        "--effect",
        nargs=3,
        action="append",
        metavar=("CLASS", "MAP", "PERCENT"),
        help="change a class's intensities by PERCENT where MAP is 1; may be repeated",
    )


def _evaluation(add: Any) -> None:
    add(
        "--evaluate",
        choices=("none", "quick", "full"),
        default="quick",
        help="the audit and report; full adds the paper's experiments (default: %(default)s)",
    )
    add("--max-membership-auc", type=float, metavar="X", help="publish nothing if the audit finds more, or cannot tell")


def _output(add: Any) -> None:
    add(
        "-n",
        "--n-subjects",
        nargs="+",
        action=values.Counts,
        metavar="N",
        help="synthetic subjects per class, as N or CLASS=N ... (default: as many as the real class has)",
    )
    add("--seed", "--random-seed", type=values.natural, metavar="N", help="the seed (default: drawn, and recorded)")
    add("--dataset-description", type=values.path, metavar="FILE", help="JSON with your Name, Authors and License")
    add("--overwrite", action="store_true", help="replace an earlier output of this app, once the new one is complete")


def _running(add: Any) -> None:
    add("--nprocs", type=values.positive, metavar="N", help="threads to use (default: the job's CPUs)")
    add("--mem-mb", type=values.positive, metavar="MB", help="memory to plan for (default: the job's limit)")
    add("-w", "--work-dir", type=values.path, metavar="DIR", help="keep work here, real images too, to resume from")
    add("--use-plugin", type=values.path, metavar="FILE", help="YAML that names a Nipype cluster plugin")
    add("-v", "--verbose", action="count", default=0, help="show times, and the traceback of an unexpected error")
    add("-q", "--quiet", action="store_true", help="show only warnings and errors")
