"""How many mistakes the checker finds: python benchmarks/mutation.py [SPECS] [-k PATTERN] [--each N]

Each mutant of a kernel is built as a variant beside the right one. Those that pass on the CPU go on to wgpu,
and then to --sanitize. One that the spec reader or a compiler refuses is not counted, nor is one that
equivalent_mutants.yaml explains.
"""

import argparse
import random
import shutil
import tempfile
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import mutants
import yaml

import kbuild
from kbuild.driver.building import check

STAGES = {
    "cpu": {"targets": "cpu"},
    "wgpu": {"targets": "wgpu"},
    "sanitize": {"targets": "cpu", "sanitize": True},
}
BODY_KEYS = ("compute", "elementwise", "source", "implementations")
# Source has many more places than a formula has.
TIMES_AS_MANY_FOR_SOURCE = 4


class Subject:
    """A kernel with its first dtypes and its general tuning."""

    def __init__(self, spec, folder):
        self.name, self.keys = spec["name"], {key: spec[key] for key in spec if key not in BODY_KEYS}
        self.form = next(key for key in BODY_KEYS if key in spec)
        dtypes = spec.get("dtypes") or spec["implementations"][0]["dtypes"]
        self.keys["dtypes"] = (
            {name: own[:1] for name, own in dtypes.items()} if isinstance(dtypes, dict) else dtypes[:1]
        )
        self.text = spec[self.form]
        if self.form == "source":
            path = self.text["portable"] if isinstance(self.text, dict) else self.text
            self.text = (folder / path).read_text()
            self.keys.pop("grid", None)
        self.keys["vector_sizes"] = [1, 4] if "VEC" in self.text else [1]

    def mutants(self):
        if self.form == "source":
            return list(mutants.of_portable(self.text))
        return list(mutants.of_declarative(self.text, self.keys["args"]))

    def write(self, folder, chosen):
        implementations = []
        for number, text in enumerate([self.text, *(one.text for one in chosen)]):
            body = text
            if self.form == "source":
                (folder / (body := f"{self.name}_{number}.okl")).write_text(text)
            implementations.append({"name": f"m{number}x", self.form: body})
        spec = self.keys | {"implementations": implementations}
        (path := folder / f"{self.name}.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
        return path

    def is_accepted(self, mutant, folder):
        try:
            check([self.write(folder, [mutant])])
        except kbuild.SpecError:
            return False
        return True


def subjects(folder, pattern):
    for path in sorted(set(folder.glob("*.yaml")) - {folder / "kbuild.yaml"}):
        document = yaml.safe_load(path.read_text())
        specs = document.get("kernels", [document])
        yield from (Subject(spec, folder) for spec in specs if fnmatchcase(spec["name"], pattern))


def sample(subject, count, folder):
    """The kinds take turns, so that the rare ones are there."""
    every = list({one.text: one for one in subject.mutants() if one.text != subject.text}.values())
    random.Random(subject.name).shuffle(every)
    turns = Counter()
    ranked = [(turns.update([one.kind]) or turns[one.kind], place, one) for place, one in enumerate(every)]
    accepted = (one for _, _, one in sorted(ranked) if subject.is_accepted(one, folder))
    count *= TIMES_AS_MANY_FOR_SOURCE if subject.form == "source" else 1
    return [one for _, one in zip(range(count), accepted, strict=False)]


def run_stage(stage, alive, folder):
    """By kernel and mutant, the stage if it caught it, or None if it did not build."""
    for path in folder.glob("*.yaml"):
        path.unlink()
    for subject, chosen in alive.items():
        subject.write(folder, chosen)
    result = kbuild.build(
        folder, build_dir=folder / ".build", budget_seconds=0.1, timeout_seconds=10, **STAGES[stage]
    )
    assert not result.warnings and not result.errors, result
    found, by_name = {}, {subject.name: subject for subject in alive}
    for failure in result.failures:
        subject, number = (
            by_name[failure.kernel],
            int(failure.entrypoint_name.rpartition("_m")[2].partition("x")[0]),
        )
        assert number, f"the right variant failed: {failure}"
        is_caught = failure.hardware or stage == "sanitize"
        found[subject, alive[subject][number - 1]] = stage if is_caught else None
    return found


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("specs", type=Path, nargs="?", default=Path(__file__).parents[1] / "specs")
    parser.add_argument("-k", dest="pattern", default="*")
    parser.add_argument("--each", type=int, default=16, help="mutants of each declarative kernel, at most")
    options = parser.parse_args()
    equivalent = yaml.safe_load(Path(__file__).with_name("equivalent_mutants.yaml").read_text())
    caught = {}
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        for path in options.specs.glob("*.py"):
            shutil.copy(path, folder)
        alive = {one: sample(one, options.each, folder) for one in subjects(options.specs, options.pattern)}
        for stage in STAGES:
            # A formula means the same on every backend, and has no races.
            tried = {
                one: own for one, own in alive.items() if own and (stage == "cpu" or one.form == "source")
            }
            caught |= run_stage(stage, tried, folder) if tried else {}
            alive = {one: [each for each in own if (one, each) not in caught] for one, own in alive.items()}
    counts = Counter((mutant.kind, stage or "refused") for (_, mutant), stage in caught.items())
    for subject, mutant in ((one, each) for one, own in alive.items() for each in own):
        is_equivalent = str(mutant) in equivalent.get(subject.name, ())
        counts[mutant.kind, "equivalent" if is_equivalent else "missed"] += 1
        if not is_equivalent:
            print(f"missed in {subject.name}: {mutant}")
    for (subject, mutant), stage in caught.items():
        if stage and str(mutant) in equivalent.get(subject.name, ()):
            print(f"caught, though listed as equivalent, in {subject.name}: {mutant}")
    columns = [*STAGES, "missed", "equivalent", "refused"]
    print(f"{'':10}", *(f"{one:>10}" for one in columns))
    for kind in sorted({kind for kind, _ in counts}):
        print(f"{kind:10}", *(f"{counts[kind, one]:10}" for one in columns))
    found, missed = (sum(n for (_, how), n in counts.items() if how in own) for own in (STAGES, ["missed"]))
    print(
        f"caught {found} of {found + missed} mutants that are not equivalent: {found / (found + missed):.1%}"
    )


if __name__ == "__main__":
    main()
