"""Time the cases of every cases_*.py here, and how they grow with the rows.

python tests/benchmarks/run.py [PATTERN] [--scale 1 10] [--memory] [--pauses] [--cpu] [--markdown]
"""

import argparse
import importlib
import itertools
import os
import re
import signal
import sys
import time
import traceback
import tracemalloc
import warnings
from pathlib import Path

REPEATS = 1.0  # seconds of repeats for one timing, at most
SLOW = 2.0  # seconds of a first call, beside which its imports count for little
TABLE = 180.0  # seconds for a Markdown table, at each scale
TICK = 0.02  # seconds between signals
GROWTH = {"s": 1.5, "MB": 1.1}  # allowed, against the growth of the rows


def cases(pattern):
    for file in sorted(Path(__file__).parent.glob("cases_*.py")):
        for name, prepare in importlib.import_module(file.stem).CASES.items():
            if re.search(pattern, title := f"{file.stem.removeprefix('cases_')}: {name}"):
                yield title, prepare


def seconds(call, clock, allowance):
    """The least of the runs that fit in the allowance. A quick call runs at least twice, because
    the first run pays for imports.
    """
    times = []
    while sum(times) < allowance or len(times) < (1 if times and times[0] > SLOW else 2):
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def longest_pause(call):
    """The most seconds in which Python handles no signal, and so would not hear Ctrl-C."""
    heard = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: heard.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, TICK, TICK)
    try:
        call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    heard.append(time.perf_counter())
    return max(after - before for before, after in itertools.pairwise(heard))


def measure(prepare, options, clock, allowance):
    """The cells of one case. A star marks growth beyond linear since the first scale."""
    cells, first = [], {}
    for scale in options.scale:
        call = prepare(scale)
        figures = {"s": seconds(call, clock, allowance)}
        figures |= {"MB": megabytes(call)} if options.memory else {}
        first = first or figures
        for unit, figure in figures.items():
            steep = figure / first[unit] > GROWTH[unit] * max(scale / options.scale[0], 1)
            cells.append(f"{float(f'{figure:.3g}'):g} {unit}" + "*" * steep)
        if options.pauses:
            cells.append(f"{(pause := longest_pause(call)):.2f} s" + "*" * (pause > 1))
    return cells


def show(title, cells, markdown):
    if markdown:
        print("|", " | ".join([title, *cells]), "|", flush=True)
    else:
        print(f"{title:56}", *(f"{cell:>12}" for cell in cells), flush=True)


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", help="a regular expression")
    add("--scale", type=float, nargs="+", default=[1.0], help="times the rows")
    add("--memory", action="store_true", help="also the peak of Python's arrays")
    add("--pauses", action="store_true", help="also the longest wait for Ctrl-C (not on Windows)")
    add("--cpu", action="store_true", help="CPU time on one thread, for a busy machine")
    add("--markdown", action="store_true", help="a table, with repeats cut to fit three minutes")
    add("--repeats", type=float, default=REPEATS, help="seconds of repeats for one timing")
    return parser.parse_args()


def main():
    options = parse()
    clock = time.process_time if options.cpu else time.perf_counter
    if options.cpu:  # before NumPy is imported; joblib's workers would escape the clock
        for variable in ("LONGMIX_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT"):
            os.environ[variable] = "1"
    warnings.simplefilter("ignore")
    chosen, failures, began = list(cases(options.pattern)), 0, clock()
    kinds = ["time", *["memory"] * options.memory, *["pause"] * options.pauses]
    heads = [f"{kind} x{scale:g}" for scale in options.scale for kind in kinds]
    show("case", heads, options.markdown)
    if options.markdown:
        show("---", ["--:"] * len(heads), True)
    for done, (title, prepare) in enumerate(chosen):
        allowance = options.repeats
        if options.markdown:  # half of what is left is kept for slow cases and for making data
            left = TABLE - (clock() - began) / len(options.scale)
            allowance = min(allowance, left / (len(chosen) - done) / 2)
        try:
            show(title, measure(prepare, options, clock, allowance), options.markdown)
        except Exception:
            traceback.print_exc()
            show(title, ["failed"], options.markdown)
            failures += 1
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
