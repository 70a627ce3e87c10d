"""The kernels of specs/, called through `kbuild.load`, beside their peers. Results are checked in float64.

kbuild specs/ && python benchmarks/kernels.py build [PART...]

  warm      compiles the peers in parallel, into Inductor's caches; it needs no build
  cuda      against torch eager, and torch.compile in its default and max-autotune modes
  untuned   the same, at shapes that no workload names
  backends  wgpu and OpenCL against CUDA
  cpu       against torch eager, torch.compile and SciPy
  profiler  the names that the CUDA profiler shows
  helion    a few kernels against Helion, with its tuning time
  variants  every variant that takes a case's shape, on one backend, as a share of a copy

The default is all but the last two.
"""

import argparse
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import torch
from kernel_cases import SHAPE_SETS, as_tuple
from kernel_peers import compiled, modes_at, warm
from kernel_run import Run, copies_of, copy_rate, figure, gb_per_s, in_turn, line, spelled, summary
from kernel_variants import other_backends, variants

import kbuild
from kbuild import backends
from kbuild.core.folder import BuildFolder


def binder(function, *scalars):
    """A contender: it takes one copy of the inputs, and gives the call to time."""
    return lambda arrays: partial(function, *arrays, *scalars)


def peers_of(run, case, arrays, names):
    """Those that run. Compiling happens here, outside the timer."""
    found = {}
    torch.compiler.reset()
    for name in names:
        with run.surviving(f"{name} of {case.label}"):
            if name == "scipy" and case.scipy:
                found[name] = lambda own: case.scipy(*(array.numpy() for array in own))
            elif name == "eager" or (name != "scipy" and case.is_traceable):
                function = case.peer if name == "eager" else compiled(case, name)
                function(*arrays)
                found[name] = binder(function)
    return found


def race(run, kernel, case, arrays, peers):
    """Our GB/s, each peer's, and a note of our error and variant."""
    results = as_tuple(kernel(*arrays, *case.scalars))
    error = run.checked(case.label, case, results, case.wanted(arrays))
    copies, contenders = copies_of(arrays), [binder(kernel, *case.scalars), *peers.values()]
    calls = [in_turn([bind(own) for own in copies]) for bind in contenders]
    ours, *theirs = gb_per_s(arrays[0].device.type, case.bytes_moved(arrays, results), calls)
    note = f"{error} {kernel.select(*arrays, *case.scalars).entrypoint_name}"
    return ours, dict(zip(peers, theirs, strict=True)), note


def against_peers(run, device, shape_set):
    kernels = kbuild.load(run.build, device)
    own = (one for one in BuildFolder(run.build).manifests() if one.hardware.id.startswith(f"{device}_"))
    copy = max([copy_rate(device), *(one.peaks.copy_gb_per_s for one in own if one.peaks)])
    names = ["eager", *modes_at(shape_set), *["scipy"] * (shape_set == "cpu")] * run.has_peers
    where = torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"\n{where}, {shape_set} shapes, GB/s; a copy moves {figure(copy)}")
    line("case", "shape", ["kbuild", *names, *["ratio"] * run.has_peers, "of copy"], "error variant")
    ratios, shares = {}, {}
    for case, shape in run.cases_at(shape_set):
        with run.surviving(case.label):
            kernel, arrays = kernels[case.kernel], case.arrays(shape, device)
            peers = peers_of(run, case, arrays, names) if names else {}
            ours, theirs, note = race(run, kernel, case, arrays, peers)
            is_counted = shape_set == "cpu" or not case.is_apart
            cells = [figure(rate) for rate in (ours, *map(theirs.get, names))]
            cells += [f"{ours / max(theirs.values()):.2f}" if theirs else "-"] * run.has_peers
            line(
                case.label,
                spelled(shape),
                [*cells, f"{ours / copy:.2f}"],
                note + " (apart)" * (not is_counted),
            )
            if is_counted:
                shares[case.label] = ours / copy
                ratios |= {case.label: ours / max(theirs.values())} if theirs else {}
    summary("ratio to the best peer", ratios)
    summary("share of a copy", shares)


def cuda(run):
    against_peers(run, run.device, "main")


def untuned(run):
    for shape_set in run.shape_sets("odd", "narrow"):
        if shape_set in ("odd", "narrow"):
            against_peers(run, run.device, shape_set)


def cpu(run):
    against_peers(run, "cpu", "cpu")


def helion(run):
    try:
        import helion_kernels
    except ImportError as error:
        print(f"\nHelion is left out: {error}")
        return
    kernels = kbuild.load(run.build, run.device)
    print(f"\nGB/s, with {run.helion_seconds} s for Helion to tune each")
    line("case", "shape", ["kbuild", "Helion", "ratio", "tuning s"], "Helion's error")
    for case, shape in run.cases_at("main"):
        if case.label in helion_kernels.FUNCTIONS:
            with run.surviving(f"{case.label} in Helion"):
                arrays = case.arrays(shape, run.device)
                peer, start = helion_kernels.tunable(case.label, run.helion_seconds), time.perf_counter()
                result = peer(*arrays)
                seconds = time.perf_counter() - start
                error, _ = case.check([result], case.wanted(arrays))
                ours, theirs, _ = race(run, kernels[case.kernel], case, arrays, {"helion": binder(peer)})
                cells = [figure(ours), figure(theirs["helion"]), f"{ours / theirs['helion']:.2f}"]
                line(case.label, spelled(shape), [*cells, f"{seconds:.0f}"], error)


def profiler(run):
    kernels = kbuild.load(run.build)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for dtype in (torch.float32, torch.float16):
            kernels["gelu"](torch.empty(2**26, device="cuda", dtype=dtype))
        kernels["scale"](torch.empty(2**20, device="cuda"), 3.0)
        torch.cuda.synchronize()
    on_device = [
        event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA
    ]
    print(f"\nthe CUDA profiler lists: {', '.join(on_device)}")


USUAL_PARTS = {
    "warm": warm,
    "cuda": cuda,
    "untuned": untuned,
    "backends": other_backends,
    "cpu": cpu,
    "profiler": profiler,
}
PARTS = USUAL_PARTS | {"helion": helion, "variants": variants}


def listed(text):
    return text.split(",")


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("build", type=Path)
    add("parts", nargs="*", metavar="PART")
    add("-k", dest="patterns", type=listed, action="extend", help="only these cases: softmax*,gelu:bf16")
    add("--no-peers", dest="has_peers", action="store_false", help="time only kbuild and the copy")
    add(
        "--shapes",
        type=listed,
        help=f"for warm, untuned, backends and variants: some of {','.join(SHAPE_SETS)}",
    )
    add("--backend", default="cuda", help="for variants (default: cuda)")
    add("--helion-seconds", type=int, default=20, help="the budget for tuning each kernel (default: 20)")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries the GPU's parts without one")
    add("--shrink", type=int, default=1, help="divides each shape's first axis")
    options = vars(parser.parse_intermixed_args())
    parts = options.pop("parts") or [name for name in USUAL_PARTS if options["has_peers"] or name != "warm"]
    if unknown := (set(parts) - set(PARTS)) | (set(options["shapes"] or ()) - set(SHAPE_SETS)):
        parser.error(f"there is no {', '.join(sorted(unknown))}")
    return parts, Run(**options | {"patterns": options["patterns"] or ["*"]})


def main():
    parts, run = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    warnings.filterwarnings("ignore", "Sparse CSR tensor support")
    torch.set_num_threads(backends.HOST.driver().devices()[0].hardware.parallelism)
    for name in parts:
        start = time.perf_counter()
        with run.surviving(name):
            PARTS[name](run)
        print(f"({name} took {time.perf_counter() - start:.0f} s)")
    if run.failures:
        sys.exit(f"failed: {'; '.join(run.failures)}")


if __name__ == "__main__":
    main()
