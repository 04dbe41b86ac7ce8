"""The options of bids-brainsim. Nothing heavy is imported here, so that --help is quick."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from bids_brainsim.errors import UsageError
from bids_brainsim.io.bids.query import NORMALIZATIONS, SESSIONS, Query
from bids_brainsim.models.config import DECOMPOSITIONS, USUAL_DELTA
from bids_brainsim.models.registry import MODELS
from bids_brainsim.settings import EVALUATIONS, LEVELS
from bids_brainsim.version import __version__

MAX_DIGITS = 39  # Enough for a 128-bit seed.
# Other BIDS Apps' names for the same options. They work, but --help does not list them.
_ALIASES = {
    "--skip-bids-validator": "--skip-bids-validation",
    "--n-cpus": "--nprocs",
    "--nthreads": "--nprocs",
    "--participant-labels": "--participant-label",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Before Python 3.14, argparse takes -1e-05 for an option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    try:
        given = Path(os.path.expanduser(text)).absolute()
        resolved = given.resolve()
    except (OSError, RuntimeError, ValueError) as error:  # A loop of links, or a current folder that is gone.
        raise argparse.ArgumentTypeError(f"{text!r} cannot be followed ({error})") from None
    # Links keep their names, but `new/../out` must not make a folder `new`.
    return resolved if ".." in given.parts and not os.path.lexists(given) else given


def natural(text: str) -> int:
    return _whole(text, 0)


def positive(text: str) -> int:
    return _whole(text, 1)


def _whole(text: str, least: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= MAX_DIGITS and int(text) >= least):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least}, of up to {MAX_DIGITS} digits")
    return int(text)


def components(text: str) -> int | str:
    return text if text in ("auto", "all") else positive(text)


def effect(name: str, map_file: str, percent: str) -> tuple[str, Path, float]:
    try:
        return name, path(map_file), float(percent)
    except (ValueError, argparse.ArgumentTypeError):
        raise UsageError(
            f"--effect takes a class, an image and a number such as -15, not {map_file} {percent}."
        ) from None


class Counts(argparse.Action):
    """One number, or CLASS=N pairs, which add up over repeats of the option."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        from bids_brainsim.io.tables.reading import clean

        pairs = [value.rpartition("=") for value in values]
        try:
            counts = {clean(name): natural(count) for name, _, count in pairs}
        except argparse.ArgumentTypeError as error:
            raise argparse.ArgumentError(self, str(error)) from None
        if len(counts) < len(pairs) or ("" in counts and len(pairs) > 1):
            raise argparse.ArgumentError(self, "give one number, or CLASS=N once for each class")
        earlier = getattr(namespace, self.dest)
        if earlier is not None and isinstance(earlier, dict) == ("" in counts):
            raise argparse.ArgumentError(self, "give one number or CLASS=N pairs, not both")
        if isinstance(earlier, dict):
            counts = earlier | counts
        setattr(namespace, self.dest, counts.get("", counts))


def parse(words: Sequence[str]) -> argparse.Namespace:
    return parse_in_any_order(build_parser(), words, 3, lambda word: word in LEVELS)


def parse_in_any_order(
    parser: argparse.ArgumentParser, words: Sequence[str], n_positional: int, may_be_last: Callable[[str], bool]
) -> argparse.Namespace:
    """An option that takes a list would swallow the positional arguments after it, so those are also tried first.

    They follow some option's value, and end in a word that `may_be_last`, before another option or the end.
    """
    words = [_with_dashes(word) for word in words]
    is_option = [word.startswith("-") for word in words] + [True]
    orders = [words]
    for end in range(n_positional + 2, len(words) + 1) if is_option[0] else ():
        start = end - n_positional
        if is_option[end] and may_be_last(words[end - 1]) and not any(is_option[start - 1 : end]):
            orders.append([*words[start:end], *words[:start], *words[end:]])
    for order in orders[:-1]:
        with suppress(UsageError):
            return parser.parse_args(order)
    return parser.parse_args(orders[-1])


def _with_dashes(word: str) -> str:
    if not word.startswith("--"):
        return word
    option, equals, value = word.partition("=")
    option = option.replace("_", "-")
    return _ALIASES.get(option, option) + equals + value


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="bids-brainsim",
        usage="%(prog)s BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        description="Fit a model to each class of a cohort of registered brain images, and write synthetic subjects "
        "as a BIDS derivatives dataset.",
        epilog="Long options take dashes or underscores.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("bids_dir", metavar="BIDS_DIR", type=path, help="the dataset of registered images")
    add("output_dir", metavar="OUTPUT_DIR", type=path, help="where the synthetic dataset goes")
    add("analysis_level", metavar="LEVEL", help="group does the whole job; participant only checks and normalizes")
    add("--version", action="version", version=f"%(prog)s {__version__}")
    for title, add_options in (
        ("which images", _selection),
        ("classes", _classes),
        ("intensities and voxels", _intensities),
        ("model", _model),
        ("differential privacy", _privacy),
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
    add(
        "--sessions",
        choices=SESSIONS,
        default=Query.sessions,
        help="all gives synthetic people visits, as real ones have (default: first, one scan a person and class)",
    )
    add(
        "--tracer-label",
        nargs="+",
        action="extend",
        metavar="LABEL",
        help="the tracer, such as FDG; with several, synthetic people have a scan of each",
    )
    add("--space", metavar="LABEL", help="the template space; none for names without one")
    add("--suffix", help="the kind of image, such as pet or probseg (default: the only one, PET first)")
    add("--bids-filter-file", type=path, metavar="FILE", help="JSON of entities to match; null means absent")
    add("--skip-bids-validation", action="store_true", help="do not require a valid dataset_description.json")


def _classes(add: Any) -> None:
    add(
        "--labels",
        type=path,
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
        type=positive,
        default=Query.min_class_size,
        metavar="N",
        help="the fewest people in a class, never under 3 (default: %(default)s)",
    )


def _intensities(add: Any) -> None:
    add(
        "--normalization",
        nargs="+",
        choices=NORMALIZATIONS,
        default=Query.normalization[0],
        help="intensity normalization, for all tracers or for each "
        "(default: auto, which is max for PET and SPECT not in SUVR, and otherwise none)",
    )
    add(
        "--reference-mask",
        nargs="+",
        type=path,
        metavar="FILE",
        help="the region for --normalization reference, for all such tracers or for each",
    )
    add("--mask", type=path, metavar="FILE", help="the voxels to model (default: non-zero in half of a class)")
    add("--frames", nargs=2, type=float, metavar=("START", "END"), help="the seconds after injection to average")


def _model(add: Any) -> None:
    add("--model", choices=MODELS, default=MODELS[0], help="the class model (default: %(default)s)")
    add(
        "-L",
        "--components",
        type=components,
        default="auto",
        metavar="{auto,all,N}",
        help="the number of eigenbrains (default: %(default)s)",
    )

    add("--decomposition", choices=DECOMPOSITIONS, default=DECOMPOSITIONS[0], help="the basis (default: %(default)s)")
    add("--standardize", action="store_true", help="scale voxels to unit variance for the decomposition")
    add("--save-model", type=path, metavar="FILE", help="keep the fitted model as one .npz file")
    add("--from-model", type=path, metavar="FILE", help="draw from a saved model; BIDS_DIR is not read")


def _privacy(add: Any) -> None:
    add("--epsilon", type=float, metavar="E", help="fit the private model, with this guarantee; needs --classes")
    add("--delta", type=float, metavar="D", help=f"the chance that the guarantee fails (default: {USUAL_DELTA:g})")
    add("--template", type=path, metavar="FILE", help="a public image like the scans (default: a head in MNI space)")


def _orders(add: Any) -> None:
    add(
        "--covariates",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="columns to condition on; COLUMN:numeric or COLUMN:categorical sets the type; with --epsilon, declare "
        "each as age=50:90 or sex=F,M",
    )
    add("--design", type=path, metavar="FILE", help="a table of the subjects to draw: class and covariates")
    add("--null", action="store_true", help="give every class the same distribution, that of the whole cohort")
    add("--null-from", metavar="CLASS", help="give every class the distribution of this one, such as the controls")
    add(
        "--effect",
        nargs=3,
        action="append",
        metavar=("CLASS", "MAP", "PERCENT"),
        help="change a class's intensities by PERCENT where MAP is 1; may be repeated",
    )
    add(
        "--lesion",
        nargs=2,
        action="append",
        metavar=("CLASS", "PERCENT"),
        help="give each subject of a class a lesion and its mask; PERCENT may be a range such as -40:-10",
    )
    add("--lesion-mm", nargs=2, type=float, metavar=("LOW", "HIGH"), help="its diameter (default: 12 30 in a human)")
    add("--lesion-rate", type=float, metavar="P", help="the share of subjects who have one (default: 1)")
    add("--lesion-map", type=path, metavar="FILE", help="where lesions lie (default: anywhere in the brain's tissue)")


def _evaluation(add: Any) -> None:
    add(
        "--evaluate",
        choices=EVALUATIONS,
        default="quick",
        help="the audit and report; full adds the paper's experiments (default: %(default)s)",
    )
    add("--atlas", type=path, metavar="FILE", help="a label image of the regions to audit (default: cut from the mask)")
    add(
        "--internal-report",
        type=path,
        metavar="FILE",
        help="an HTML page for the data's owner, with real averages and regional tables; never inside OUTPUT_DIR",
    )
    add("--max-membership-auc", type=float, metavar="X", help="publish nothing if the audit finds more, or cannot tell")


def _output(add: Any) -> None:
    add(
        "-n",
        "--n-subjects",
        nargs="+",
        action=Counts,
        metavar="N",
        help="synthetic subjects per class, as N or CLASS=N ... (default: as many as the real class has)",
    )
    add("--seed", "--random-seed", type=natural, metavar="N", help="the seed (default: drawn, and recorded)")
    add("--dataset-description", type=path, metavar="FILE", help="JSON with your Name, Authors and License")
    add("--overwrite", action="store_true", help="replace an earlier output of this app, once the new one is complete")


def _running(add: Any) -> None:
    add("--nprocs", type=positive, metavar="N", help="threads to use (default: the job's CPUs)")
    add("--mem-mb", type=positive, metavar="MB", help="memory to plan for (default: the job's limit)")
    add("-w", "--work-dir", type=path, metavar="DIR", help="keep work here, real images too, to resume from")
    add("--use-plugin", type=path, metavar="FILE", help="YAML that names a Nipype cluster plugin")
    add("-v", "--verbose", action="count", default=0, help="show times, and the traceback of an unexpected error")
    add("-q", "--quiet", action="store_true", help="show only warnings and errors")


@dataclass(frozen=True)
class Option:
    """An argument, and the title of its group in --help."""

    action: argparse.Action
    group: str

    @property
    def flag(self) -> str | None:
        return next((text for text in self.action.option_strings if text.startswith("--")), None)

    @property
    def name(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_") if self.flag else self.action.dest

    @property
    def help(self) -> str:
        return (self.action.help or "") % vars(self.action)

    @property
    def is_switch(self) -> bool:
        return self.action.nargs == 0

    @property
    def is_list(self) -> bool:
        return self.action.nargs not in (None, 0, "?")

    @property
    def count(self) -> int | None:
        """How many values it takes at a time, if that is fixed."""
        return self.action.nargs if isinstance(self.action.nargs, int) else None

    @property
    def accumulates(self) -> bool:
        """Whether giving it again adds to its value."""
        return not isinstance(self.action, argparse._StoreAction)


def all_options() -> list[Option]:
    """All but --help and --version, in the order of --help."""
    return [
        Option(action, group.title or "")
        for group in build_parser()._action_groups
        for action in group._group_actions
        if not isinstance(action, argparse._HelpAction | argparse._VersionAction)
    ]
