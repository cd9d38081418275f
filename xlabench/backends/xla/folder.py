"""The folder that XLA writes under `--xla_dump_to`."""

from __future__ import annotations

import filecmp
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from xlabench.backends.memory_report import Memory
from xlabench.backends.xla.buffers import memory_from_dump
from xlabench.backends.xla.code import sources_from_dump
from xlabench.backends.xla.steps import DumpStep, Finisher, History, XlaStage, changes_after, changes_until
from xlabench.core import Displayable, Error, did_you_mean
from xlabench.interop.pass_log import PIPELINE_START, PassRecord, passes_in_metadata
from xlabench.ir import Module
from xlabench.passes.stages import INPUT, Stage

LAST = "after_optimizations"

_FORMATS = ("txt", "hlo", "hlo.pb")
_FILE = re.compile(
    r"(?P<stem>(?:\d+\.)?module_(?P<id>\d+)\.(?P<module>.+?))\."
    r"(?:(?P<number>\d{4,})\.(?P<pipeline>.+?)\.after_(?P<after>.+?)(?:\.before_(?P<before>.+?))?"
    r"|(?P<first>before_optimizations)|(?:(?:sm_[\d.]+[a-z]?|\w+)_)?(?:[a-z]+_)?after_optimizations)"
    r"\.(?P<format>txt|hlo|hlo\.pb)(?P<packed>\.gz)?"
)
File = re.Match[str]


@dataclass(frozen=True, eq=False, repr=False)
class DumpFolder(Displayable):
    """One module of a dump folder, the largest unless chosen. `dump["name"]` is another of `dump.modules`."""

    folder: Path
    name: str
    _files: Mapping[str, Sequence[File]]
    _logged: Sequence[PassRecord] = ()
    _finish: Finisher = lambda module: module

    @classmethod
    def open(cls, folder: str | os.PathLike[str], name: str | None = None) -> Self:
        """Without a name, the largest module."""
        try:
            path = Path(folder).expanduser().absolute()
            sizes = {entry.name: entry.stat().st_size for entry in os.scandir(path) if entry.is_file()}
        except NotADirectoryError:
            raise Error(f"{folder} is a file; xb.load reads one") from None
        except (OSError, ValueError, RuntimeError) as error:
            raise Error(f"cannot read {folder}: {getattr(error, 'strerror', error)}") from None
        places: dict[str, dict[float, File]] = {}
        for file in sorted(filter(None, map(_FILE.fullmatch, sizes)), key=_order):
            places.setdefault(f"module_{file['id']}.{file['module']}", {}).setdefault(_order(file)[1], file)
        if not places:
            raise Error(f"{folder} has no file such as module_0001.jit_f.before_optimizations.txt that XLA dumps")
        files = {key: list(each.values()) for key, each in places.items()}
        named = [key for key in files if key.partition(".")[2] == name]
        return cls(path, max(named or files, key=lambda key: sizes[files[key][0][0]]), files)

    def knowing(self, passes: Sequence[PassRecord], finish: Finisher) -> Self:
        """With what a backend knows beyond the files: which passes ran, and how to complete each module."""
        return replace(self, _logged=passes, _finish=finish)

    @property
    def modules(self) -> tuple[str, ...]:
        """Each as `module_0004.jit_train_step`, in the order in which XLA made them."""
        return tuple(self._files)

    def __getitem__(self, key: str | int) -> Self:
        """By its position in `modules`, by its full name, or by the part before or after the dot."""
        if isinstance(key, int):
            found = [self.modules[key]] if -len(self._files) <= key < len(self._files) else []
        else:
            found = [name for name in self._files if key in (name, *name.split(".", 1))]
        if len(found) > 1:
            raise Error(f"{key!r} was compiled more than once; write one of {', '.join(found[:8])}")
        if not found:
            names = [*self._files, *(name.partition(".")[2] for name in self._files)]
            raise Error(f"{self.folder} has no module {key!r}{did_you_mean(str(key), names) or '; see .modules'}")
        return self if found[0] == self.name else type(self)(self.folder, found[0], self._files)

    def __iter__(self) -> Iterator[Self]:
        return (self[name] for name in self._files)

    @cached_property
    def _states(self) -> list[File]:
        files = [file for file in self._files[self.name] if _holds_hlo(self.folder / file[0])]
        if not files:
            raise Error(f"no file of {self.name} in {self.folder} holds HLO")
        return files

    @cached_property
    def _records(self) -> list[tuple[PassRecord, int | None]]:
        """Each pass that is known to have run, with the place of the file that was dumped after it."""
        records, metadata = self._logged, self.folder / f"{self.name.partition('.')[0]}.metadata.textproto"
        if not records and metadata.exists():
            records = passes_in_metadata(metadata.read_text(errors="replace"))
        placed, start = [], 0
        for record in records:
            places = range(start, len(self._states)) if record.has_changed or record.file else ()
            place = next((i for i in places if _follows(self._states[i], record)), None)
            start = start if place is None else place + 1
            placed.append((record, place))
        return placed

    @cached_property
    def all_steps(self) -> tuple[DumpStep, ...]:
        """Every dumped state, in XLA's order."""
        files, steps = self._states, list[DumpStep]()
        seconds = {place: record.seconds for record, place in self._records}
        for place, (file, end) in enumerate(zip(files, _ends(files))):
            previous, path = steps[-1] if steps else None, self.folder / file[0]
            is_idle = previous is not None and filecmp.cmp(previous.path, path, shallow=False)
            if file["after"] == PIPELINE_START and is_idle:
                end = place
            pipeline = (files[end]["pipeline"] or "").replace("_", " ")
            pass_name = files[end]["after"] or file["first"] or LAST
            if pass_name == PIPELINE_START and previous and not is_idle:  # XLA does some work outside any pass.
                is_scheduling = _is_scheduled(path) and not _is_scheduled(previous.path)
                pass_name = "scheduling" if is_scheduling else "between pipelines"
            part = f": {file['after'].replace('_', ' ')}" if file["after"] and not file["before"] else ""
            if part and files[end] is file:
                pass_name, pipeline = file["pipeline"], ""
            name = f"{file['number'] or ''} {pass_name}{part}".strip()
            steps.append(DumpStep(name, pass_name, previous, path, self._finish))
            steps[-1].pipeline, steps[-1].seconds, steps[-1].is_idle = pipeline, seconds.get(end), is_idle
        return tuple(steps)

    @cached_property
    def steps(self) -> tuple[DumpStep, ...]:
        """The first state, and those that differ from the one before."""
        return tuple(step for step in self.all_steps if not step.is_idle)

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """The input, then every pass that is known to have run, idle or not, and the end."""
        steps = self.all_steps
        if not self._records:
            return tuple(step for step in steps if not (step.pass_name == PIPELINE_START and step.is_idle))
        return tuple(stages_of([record for record, _ in self._records], lambda i: self.state_after(i).module))

    def state_after(self, number: int) -> DumpStep:
        """The dumped state after so many of the known passes, or past them all, the last."""
        if number > len(self._records):
            return self.all_steps[-1]
        places = (place for _, place in reversed(self._records[:number]) if place is not None)
        return self.all_steps[next(places, 0)]

    @property
    def pipelines(self) -> list[tuple[str, tuple[Stage, ...]]]:
        """The stages, grouped by the pipeline that ran them."""
        return [(name, tuple(group)) for name, group in itertools.groupby(self.stages, lambda stage: stage.pipeline)]

    def history(self, name: str) -> History:
        """What each step did to an instruction, which is named as at any of the steps."""
        steps, name = self.steps, str(name).replace("%", "")
        for start, step in enumerate(steps):
            if step.instruction_text(name.rpartition("/")[2]) and name in step.module:
                earlier = reversed(list(changes_until(step, step.module[name])))
                return History((*earlier, *changes_after(steps[start:], step.module[name])))
        names = (each.name for step in (steps[0], steps[-1]) for each in step.module.instructions)
        raise Error(f"no step of {self.name} has an instruction {name!r}{did_you_mean(name, names)}")

    def _files_ending(self, *suffixes: str) -> list[Path]:
        """The module's other files."""
        start = f"{self.name}."
        paths = (path for path in self.folder.iterdir() if path.name.endswith(suffixes))
        return sorted(path for path in paths if path.name.startswith(start) or f".{start}" in path.name)

    @cached_property
    def memory(self) -> Memory:
        """XLA's own buffer assignment and live ranges, for the last step."""
        return self.memory_of(self.all_steps[-1].module)

    def memory_of(self, last: Module) -> Memory:
        files = self._files_ending("after_optimizations-buffer-assignment.txt", "after_optimizations-live-range.txt")
        backend = "xla-gpu" if any("gpu_after" in each.name for each in files) else "xla-cpu"
        return memory_from_dump(last, files, backend)

    @cached_property
    def sources(self) -> Mapping[str, str]:
        """The LLVM IR or PTX of each kernel that the folder has, by its instruction's `computation/name`."""
        return sources_from_dump(self.all_steps[-1].module, self._files_ending(".ll", ".ptx"))


def stages_of(records: Sequence[PassRecord], read: Callable[[int], Module]) -> list[Stage]:
    """The input, a stage for each pass and one for the end. `read` gives the module of each, by its place."""
    stages: list[Stage] = [XlaStage(INPUT, INPUT, None, partial(read, 0))]
    seen: Counter[str] = Counter()
    for number, (name, pipeline, has_changed, seconds, _) in enumerate(records, 1):
        seen[name] += 1
        unique = name if seen[name] == 1 else f"{name}#{seen[name]}"
        stages.append(stage := XlaStage(unique, name, stages[-1], partial(read, number)))
        stage.pipeline, stage.seconds, stage.is_idle = pipeline, seconds, not has_changed
    return [*stages, XlaStage(LAST, LAST, stages[-1], partial(read, len(stages)))]


def _order(file: File) -> tuple[int, float, int]:
    """By module, then by step, then text before the other formats of one step."""
    place = int(file["number"]) if file["number"] else -1 if file["first"] else float("inf")
    return int(file["id"]), place, _FORMATS.index(file["format"])


def _holds_hlo(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return path.suffix in (".gz", ".pb") or b"HloModule" in file.read(4096)
    except OSError:
        return False


def _is_scheduled(path: Path) -> bool:
    with path.open("rb") as file:
        return b"is_scheduled=true" in file.read(4096)


def _follows(file: File, record: PassRecord) -> bool:
    if record.file:
        return file[0] == record.file
    pipeline, name = (re.sub(r"[/\\\[\] ]", "_", each) for each in (record.pipeline, record.name))
    return (file["pipeline"], file["after"]) == (pipeline, name)


def _ends(files: Sequence[File]) -> list[int]:
    """For each file, the one that ends the pass whose work it shows.

    That is itself, but where a pass dumps its own stages, or has started a pipeline of its own. Then it is the next
    file of a pipeline that had begun before.
    """
    pipelines = {file["pipeline"] for file in files if file["after"] == PIPELINE_START}
    begun, starts = [], {}
    for place, file in enumerate(files):
        if file["after"] == PIPELINE_START:
            starts[file["pipeline"]] = place
        begun.append(starts.get(file["pipeline"], place))
    ends = []
    for place, file in enumerate(files):
        later = (i for i in range(place + 1, len(files)) if files[i]["before"])
        if file["after"] == PIPELINE_START:
            end = next((i for i in later if begun[i] < place), place)
            ends.append(place if files[end]["after"] in pipelines else end)
        elif file["after"] and not file["before"]:
            end = next(later, place)
            ends.append(end if files[end]["after"] == file["pipeline"] else place)
        else:
            ends.append(place)
    return ends
