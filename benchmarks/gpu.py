"""The race's formulas on a GPU, beside eager PyTorch with TF32 off: python -m benchmarks.gpu [NAME ...].

Both are called on arrays that are already there, and allocate their results. A time is the median of several rounds
of calls, each round waited for as a whole. The first axis of each map and reduction is made longer, so that its arrays
outgrow a GPU's cache.
"""

import dataclasses
import statistics
import sys
import time

import tecomp
from benchmarks import formulas
from benchmarks.measure import check_close
from benchmarks.workloads import RACE

LONGER = 16
ROUNDS, CALLS = 7, 20


def enlarged(work):
    if len(work.shapes) > 1 and work.kind != "matvec":
        return work
    (rows, *rest), *others = work.shapes
    return dataclasses.replace(work, shapes=[(LONGER * rows, *rest), *others])


def seconds(call, wait):
    times = []
    for _ in range(ROUNDS):
        wait()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        wait()
        times.append((time.perf_counter() - start) / CALLS)
    return statistics.median(times)


def compare(work, torch):
    """Our time and PyTorch's, which has no integer matmul on a GPU."""
    from benchmarks.contestants.with_torch import function_of

    arrays, device, theirs = work.arrays(), tecomp.cuda(), function_of(work)
    kernel = tecomp.build(getattr(formulas, work.kind)(tecomp.te, work.dtype), target="cuda")
    ours = [tecomp.nd.array(x, device) for x in arrays]
    check_close(kernel(*ours), theirs(*map(torch.from_numpy, arrays)).numpy())
    tensors = [torch.from_numpy(x).cuda() for x in arrays]
    peer = None if "int" in work.dtype else seconds(lambda: theirs(*tensors), torch.cuda.synchronize)
    return seconds(lambda: kernel(*ours), device.sync), peer


def main(names):
    if not tecomp.cuda().exist:
        return print("skipped: this machine has no GPU")
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Workload | tecomp, us | PyTorch, us | Ratio |\n| --- | --: | --: | --: |")
    for name in names or RACE:
        ours, theirs = compare(enlarged(RACE[name]), torch)
        cells = [f"{theirs * 1e6:.0f}", f"{theirs / ours:.2f}"] if theirs else ["-", "-"]
        print(f"| {name} | {ours * 1e6:.0f} | {' | '.join(cells)} |", flush=True)
    return None


if __name__ == "__main__":
    main(sys.argv[1:])
