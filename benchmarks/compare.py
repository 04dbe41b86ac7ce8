"""Whole processes side by side: this app, the plain script and the paper's authors' package."""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import APP, medians

HERE = Path(__file__).parent
PLAIN, PEER = "plain script", "brainsimulator"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path, help="a BIDS dataset of PET scans with a group column")
    parser.add_argument("--peer", type=Path, help="the Python of an environment with requirements-peer.txt")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "out")
        job = [options.cohort, output, 40, 200]
        app = [APP, options.cohort, output, "group", "-n", 200, "--seed", 0, "-q"]
        commands = {
            PLAIN: [sys.executable, HERE / "plain_script.py", *job],
            **({PEER: [options.peer, HERE / "peer_script.py", *job]} if options.peer else {}),
            "`--model mvn -L 40`": [*app, "--model", "mvn", "-L", 40, "--evaluate", "none"],
            "default model": [*app, "--evaluate", "none"],
            "default model, with the `quick` report": app,
        }
        timings = medians(commands, output, options.repeats)
    baselines = [name for name in (PLAIN, PEER) if name in timings]
    print("| Run | Seconds | Peak GB |" + "".join(f" Times as fast as {name} |" for name in baselines))
    print("|---" * (3 + len(baselines)) + "|")
    for name, timing in timings.items():
        ratios = "".join(f" {timings[baseline].seconds / timing.seconds:.1f} |" for baseline in baselines)
        print(f"| {name} | {timing.seconds:.1f} | {timing.gigabytes:.2f} |{ratios}")


if __name__ == "__main__":
    main()
