"""The parts of the kernel benchmarks that launch variants themselves, as the tuner does."""

import statistics
from contextlib import ExitStack
from functools import cached_property, partial

import torch
from gpu_timing import REPLAYS
from kernel_run import copies_of, copy_rate, figure, gb_per_s, in_turn, line, spelled, summary

import kbuild
from kbuild import backends
from kbuild.backends.devices import Buffer, Trial
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import Target
from kbuild.probe.bench import Bench
from kbuild.probe.timing import make_evictor, warm_up
from kbuild.runtime.dispatch import Stage

# The backends that work in PyTorch's own memory.
TORCH_DEVICES = ("cuda", "cpu")


class Backend:
    """A backend's device, with the build's kernels."""

    def __init__(self, build, name, memory):
        self.name, self.kernels, self._memory = name, kbuild.load(build, name), memory
        self.device = backends.get(name).driver().open_device()
        self.bench = Bench(self.device, BuildFolder(build))
        manifests = (
            one for one in self.bench.folder.manifests() if one.hardware == self.device.info.hardware
        )
        probed = (one for manifest in manifests for own in manifest.kernels.values() for one in own.variants)
        self._failed = {one.key for one in probed if one.status == "failed"}

    def runs(self, variant):
        """One that failed its check is left out, since it may take the device's context with it."""
        return self.bench.runs(variant) and not self.device.lacks(variant) and variant.key not in self._failed

    @cached_property
    def evict(self):
        return make_evictor(self.bench, self._memory)

    def buffer(self, tensor, memory, is_input=True):
        if self.name in TORCH_DEVICES:
            return Buffer(tensor.data_ptr(), tensor.nbytes, owner=tensor)
        buffer = memory.enter_context(self.bench.buffer(tensor.nbytes))
        if is_input:
            self.device.upload(buffer, as_bytes(tensor))
        return buffer

    def seconds_each(self, works, turns):
        """By its own timer, since PyTorch's cannot see another API's queue: one launch, from cold caches."""
        trials = [Trial(work, self.evict) for work in works]
        warm_up(self.device, trials[0])
        seconds = self.device.time(trials * turns)
        return [statistics.median(seconds[start :: len(trials)]) for start in range(len(trials))]


def as_bytes(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().data


class Placed:
    """One case's arrays on a backend's device."""

    def __init__(self, backend, case, arrays, memory):
        self.backend, self._memory = backend, memory
        place = backend.name if backend.name in TORCH_DEVICES else "cpu"
        self.arrays = [array.to(place) for array in arrays]
        kernel = backend.kernels[case.kernel]
        signature = kernel.signature
        self._inputs = [arg.name for arg in signature.arrays if arg.is_input]
        given = dict(zip(self._inputs, self.arrays, strict=True))
        given |= {arg.name: value for arg, value in zip(signature.scalars, case.scalars, strict=True)}
        self.call = call = kernel.read().examine(given, Stage.VARIANT)
        self.winner = call.selection.variant
        self._outputs = {
            arg.name: torch.empty(
                call.shapes[arg.name],
                dtype=getattr(torch, DTYPES[call.dtypes[arg.name]].numpy_name),
                device=place,
            )
            for arg in signature.arrays
            if not arg.is_input
        }
        self.nbytes = case.bytes_moved(self.arrays, list(self._outputs.values()))
        self._output_buffers = {
            name: backend.buffer(tensor, memory, is_input=False) for name, tensor in self._outputs.items()
        }
        self.buffers = self.with_inputs(self.arrays)

    def with_inputs(self, arrays):
        inputs = zip(self._inputs, arrays, strict=True)
        return self._output_buffers | {name: self.backend.buffer(one, self._memory) for name, one in inputs}

    def loaded(self, variant):
        """Its executable, and its scratch."""
        bench = self.backend.bench
        executable = bench.executable(variant, self.call.values)
        sizes = executable.schedule.scratch_bytes.items()
        return executable, {name: self._memory.enter_context(bench.buffer(size)) for name, size in sizes}

    def results(self, executable, scratch):
        """Of one run, over outputs that hold NaN."""
        device = self.backend.device
        for buffer in self._output_buffers.values():
            device.fill(buffer, b"\xff")
        executable.run(self.buffers | scratch)
        device.synchronize()
        if self.backend.name not in TORCH_DEVICES:
            for name, tensor in self._outputs.items():
                device.download(self._output_buffers[name], as_bytes(tensor))
        return list(self._outputs.values())

    def own_rates(self, loaded, turns):
        works = [self.backend.bench.work(one, self.buffers | scratch) for one, scratch in loaded]
        return [self.nbytes / seconds / 1e9 for seconds in self.backend.seconds_each(works, turns)]

    def torch_rates(self, loaded):
        """By the timer that the peers get."""
        copies = [self.with_inputs(arrays) for arrays in copies_of(self.arrays)]

        def run(executable, buffers):
            stream = torch.cuda.current_stream().cuda_stream if self.backend.name == "cuda" else 0
            executable.run(buffers, stream)

        calls = [in_turn([partial(run, one, own | scratch) for own in copies]) for one, scratch in loaded]
        return gb_per_s(self.backend.name, self.nbytes, calls)

    def rivals(self):
        """Every variant of the case that the device runs, each for the best of the archs built."""
        device = self.backend.device
        own = [one for one in self.call.variants if self.backend.runs(one)]
        own.sort(key=lambda one: device.preference(Target.parse(one.target).arch))
        return list({one.entrypoint_name: one for one in own}.values())


def _winner_rate(run, backend, case, arrays, wanted):
    with ExitStack() as memory:
        placed = Placed(backend, case, arrays, memory)
        loaded = placed.loaded(placed.winner)
        error = run.checked(f"{case.label} on {backend.name}", case, placed.results(*loaded), wanted)
        note = placed.winner.entrypoint_name + f" {error}" * ("WRONG" in error)
        return placed.own_rates([loaded], 2 * REPLAYS)[0], note


def other_backends(run):
    built = {Target.parse(target).backend for target in BuildFolder(run.build).index.targets}
    with ExitStack() as memory:
        ours, others = Backend(run.build, run.device, memory), []
        for name in [name for name in ("wgpu", "opencl") if name in built]:
            with run.surviving(name):
                others.append(Backend(run.build, name, memory))
        for shape_set in run.shape_sets("main"):
            print(f"\nGB/s on {', '.join(one.device.info.hardware.id for one in (ours, *others))}")
            line("case", "shape", [ours.name, *(cell for one in others for cell in (one.name, "ratio"))])
            ratios = {one.name: {} for one in others}
            for case, shape in run.cases_at(shape_set):
                with run.surviving(case.label):
                    _compare_backends(run, ours, others, case, shape, ratios)
            for name, own in ratios.items():
                summary(f"{name} against {ours.name}", own)


def _compare_backends(run, ours, others, case, shape, ratios):
    arrays = case.arrays(shape, run.device)
    wanted, on_host = case.wanted(arrays), [array.cpu() for array in arrays]
    base, _ = _winner_rate(run, ours, case, arrays, wanted)
    cells, notes = [figure(base)], []
    for backend in others:
        rate = None
        with run.surviving(f"{case.label} on {backend.name}"):
            rate, note = _winner_rate(run, backend, case, on_host, wanted)
            notes.append(note)
            if not case.is_apart:
                ratios[backend.name][case.label] = rate / base
        cells += [figure(rate), f"{rate / base:.2f}" if rate else "-"]
    line(case.label, spelled(shape), cells, " ".join(notes))


def variants(run):
    device = "cpu" if run.backend == "cpu" else run.device
    with ExitStack() as memory:
        backend, copy = Backend(run.build, run.backend, memory), copy_rate(device)
        print(f"\n{backend.device.info.hardware.id}: shares of a copy's {figure(copy)} GB/s; * is the winner")
        for shape_set in run.shape_sets("cpu" if run.backend == "cpu" else "main"):
            best = {}
            for case, shape in run.cases_at(shape_set):
                with run.surviving(case.label):
                    share = _compare_variants(run, backend, case, shape, device)
                    if not case.is_apart:
                        best[case.label] = share
            summary("the best variants' share of a copy", best)


def _compare_variants(run, backend, case, shape, device):
    arrays, loaded = case.arrays(shape, device), {}
    with ExitStack() as memory:
        placed = Placed(backend, case, arrays, memory)
        rivals = {one.entrypoint_name: one for one in placed.rivals()}
        for name, variant in rivals.items():
            try:
                loaded[name] = placed.loaded(variant)
            except ArgumentError:
                continue
        errors = dict.fromkeys(loaded, "")
        if backend.name in TORCH_DEVICES:
            wanted = case.wanted(arrays)
            errors = {
                name: run.checked(name, case, placed.results(*one), wanted) for name, one in loaded.items()
            }
            rates = placed.torch_rates(loaded.values())
        else:  # reading every variant's results back would take longer than timing them
            rates = placed.own_rates(loaded.values(), REPLAYS)
    print(f"{case.label} {spelled(shape)}: {len(loaded)} of {len(rivals)} variants take it")
    for rate, name in sorted(zip(rates, loaded, strict=True), reverse=True):
        infos = [entry.info for entry in rivals[name].entry_points]
        registers = max((info.registers or 0 for info in infos), default=0)
        notes = [f"r{registers}"] * bool(registers) + ["spills"] * any(info.spill_bytes for info in infos)
        notes += [errors[name]] * ("WRONG" in errors[name])
        mark = "*" if name == placed.winner.entrypoint_name else " "
        print(f" {mark}{rate / copy_rate(device):.3f}", name, *notes)
    return max(rates) / copy_rate(device)
