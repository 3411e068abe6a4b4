"""Run benchmark suites and print their results as Markdown. Only ratios within one run mean anything."""

import argparse
from pathlib import Path

from benchmarks import contestants, report
from benchmarks.suites import gradients, matmul, overheads, races, regret, resources

SUITES = {
    suite.__name__: suite
    for suite in (
        *(races.race, races.wider, races.random, regret.regret, races.ops),
        *(matmul.sweep, matmul.peak, gradients.gradients),
        *(overheads.imports, overheads.calls, overheads.chain, overheads.cache),
        *(resources.memory, resources.scaling, resources.growth, resources.busy),
    )
}


def _words(text):
    return [word for word in text.split(",") if word]


def parse():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:10} {suite.__doc__}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", metavar="suite", help="all, if none is named")
    parser.add_argument("--only", type=_words, default=["*"], help="rows to run, such as 'matmul-*,softmax'")
    parser.add_argument("--peers", type=_words, default=list(contestants.PEERS), help="such as numpy,jax; '' for none")
    parser.add_argument("--rounds", type=int, default=6, help="turns that each contestant gets")
    parser.add_argument("--seconds", type=float, default=0.6, help="time to spend on one figure")
    parser.add_argument("--count", type=int, help="fewer shapes for sweep, random or regret, or kernels for growth")
    parser.add_argument("--seed", type=int, default=0, help="of the workloads for random and regret")
    parser.add_argument("--target", default="llvm", help="for regret, such as 'llvm -mcpu=haswell'")
    parser.add_argument("--out", type=Path, help="a folder for each suite's Markdown and the charts")
    options = parser.parse_args()
    for given, known in ((options.suites, SUITES), (options.peers, contestants.PEERS)):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
    return options


def main():
    options = parse()
    absent = [peer for peer in options.peers if not contestants.is_installed(peer)]
    options.peers = [peer for peer in options.peers if peer not in absent]
    print(report.machine() + (f"\nNot installed, and skipped: {', '.join(absent)}" if absent else ""), flush=True)
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    for name in options.suites or SUITES:
        text = SUITES[name](options)
        print(f"\n## {name}\n\n{SUITES[name].__doc__}\n\n{text}", flush=True)
        if options.out:
            (options.out / f"{name}.md").write_text(text + "\n")


if __name__ == "__main__":
    main()
