"""Which passes XLA ran, from what it logs of them."""

import re
from dataclasses import dataclass
from typing import NamedTuple

_LINE = re.compile(
    r"^I\S+ \S+ +(?P<thread>\d+) hlo_pass_pipeline\.cc:\d+\] +(?:"
    r"Running HLO pass pipeline on module (?P<module>\S+): (?P<pipeline>.*)"
    r"|HLO pass: .* time: .*? \((?P<microseconds>\d+) us\) \(cumulative.*"
    r"|HLO pass (?P<begun>.*)"
    r"|(?P<changed>Pass caused changes).*)$",
    re.MULTILINE,
)
_FIELD = re.compile(r'^  (\w+): "?(.*?)"?$', re.MULTILINE)

PIPELINE_START = "pipeline-start"


class PassRecord(NamedTuple):
    """One run of one of XLA's passes, with all that it runs inside. A pipeline has no record of its own."""

    name: str
    pipeline: str
    has_changed: bool
    seconds: float | None
    file: str | None = None
    """The name of the file that was dumped after it, where XLA tells."""


@dataclass
class _Running:
    name: str
    pipeline: str
    is_ours: bool
    is_pipeline: bool = False
    has_changed: bool = False


def passes_in(log: str) -> tuple[PassRecord, ...]:
    """In order. Those that compile a kernel or a part on its own are left out."""
    ended: list[PassRecord] = []
    running: list[_Running] = []
    pipeline, is_ours, first = "", True, None
    for line in _LINE.finditer(log):
        first = first or line
        if line["thread"] != first["thread"]:
            continue
        if line["pipeline"]:
            pipeline, is_ours = line["pipeline"], line["module"] == first["module"]
            if running and running[-1].name == pipeline:
                running[-1].is_pipeline = True
        elif line["begun"]:
            running.append(_Running(line["begun"], pipeline, is_ours))
        elif running and line["changed"]:
            running[-1].has_changed = True
        elif running:
            done = running.pop()
            pipeline, is_ours = done.pipeline, done.is_ours
            if is_ours and not done.is_pipeline and all(each.is_pipeline for each in running):
                ended.append(PassRecord(done.name, pipeline, done.has_changed, int(line["microseconds"]) / 1e6))
    return tuple(ended)


def passes_in_metadata(text: str) -> tuple[PassRecord, ...]:
    """From the file that XLA:GPU writes under `--xla_dump_module_metadata`."""
    runs = [dict(_FIELD.findall(part)) for part in text.split("pass_metadata {")[1:]]
    records, busy_until = [], 0
    for run, following in zip(runs, [*runs[1:], {}]):
        name, file = run.get("pass_name", ""), run.get("dump_filenames")
        start, end = (int(run.get(key, "0")) for key in ("start_timestamp_usec", "end_timestamp_usec"))
        is_pipeline = following.get("pass_name") == PIPELINE_START and following.get("pipeline_name") == name
        if name != PIPELINE_START and not is_pipeline and start >= busy_until:
            busy_until, has_changed = end, "module_changed" in run
            file = file and file.rpartition("/")[2]
            records.append(PassRecord(name, run.get("pipeline_name", ""), has_changed, (end - start) / 1e6, file))
    return tuple(records)


def last_begun(log: str) -> str | None:
    """The pass that XLA was in when its log ended."""
    running: list[str] = []
    for line in _LINE.finditer(log):
        if line["begun"]:
            running.append(line["begun"])
        elif line["microseconds"]:
            del running[-1:]
    return running[-1] if running else None
