"""The bids-brainsim-demo command."""

from collections.abc import Sequence

from bids_brainsim.cli.main import run_command
from bids_brainsim.cli.parser import Parser, natural, path, positive
from bids_brainsim.errors import CannotCreateError
from bids_brainsim.resources import available_cpus


def main(words: Sequence[str] | None = None) -> int:
    parser = Parser(prog="bids-brainsim-demo", description="Write a phantom cohort as a BIDS dataset, offline.")
    add = parser.add_argument
    add("folder", metavar="DIR", type=path, help="a new or empty folder")
    tracers = "FDG PET, DaT SPECT or amyloid PET; with 'fdg amyloid', people have both (default: %(default)s)"
    add("--tracer", nargs="+", choices=("fdg", "dat", "amyloid"), default="fdg", help=tracers)
    add("--visits", type=natural, default=0, metavar="N", help="yearly follow-ups after baseline, up to 8 (default: 0)")
    add("--per-class", "--per_class", type=positive, default=40, metavar="N", help="(default: %(default)s)")
    sizes = "1 to 8; one for all tracers, or one for each (default: %(default)s)"
    add("--voxel-size", "--voxel_size", nargs="+", type=float, default=3.0, metavar="MM", help=sizes)
    add("--seed", type=natural, default=0, metavar="N", help="(default: %(default)s)")

    def command() -> None:
        options = parser.parse_args(words)
        folder = options.folder
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise CannotCreateError(f"{folder} is not an empty folder. Choose another.")
        from bids_brainsim.demo.cohort import write_cohort

        write_cohort(**vars(options), threads=available_cpus())
        print(f"Wrote a phantom cohort. Next: bids-brainsim {folder} OUTPUT_DIR group")

    return run_command(command)
