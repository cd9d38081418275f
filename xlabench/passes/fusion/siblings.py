"""Merges kernels that walk over the same large input in the same way, so that it is read once."""

from xlabench.ir import Editor
from xlabench.passes.fusion.grouping import MOST_MEMBERS, MOST_OUTPUTS, Group, Grouping, is_mergeable

_LOOK_BACK = 8


def inputs_of(group: Group) -> list[str]:
    nodes = reversed(group.members.values())
    return list(dict.fromkeys(name for node in nodes for name in node.operands if name not in group.members))


def _walk(editor: Editor, group: Group) -> tuple[object, int]:
    """What must be equal for two kernels to share their loops, and how many elements those go over."""
    reduces = [node for node in group.members.values() if node.opcode == "reduce"]
    boxes = {(editor[node.operands[0]].shape.dimensions, tuple(sorted(node.attrs["dimensions"]))) for node in reduces}
    shape = group.root.shape
    size = max([shape.size, *(editor[node.operands[0]].shape.size for node in reduces)])
    return (shape.dimensions, shape.minor_to_major, group.rows, group.reorders, frozenset(boxes)), size


def merge_siblings(grouping: Grouping) -> None:
    editor, position = grouping.editor, grouping.position
    readers: dict[str, set[Group]] = {}
    for group in grouping.groups:
        for name in inputs_of(group):
            readers.setdefault(name, set()).add(group)
    writer = {node.name: group for group in grouping.groups for node in group.outputs}

    def first_read(group: Group) -> float:
        names = [node.name for node in group.outputs]
        alone = [u for name in names for u in editor.users(name) if u in grouping.reasons and u not in writer]
        times = [position[user] for user in alone] + [g.position for name in names for g in readers.get(name, ())]
        return min(times, default=float("inf"))

    def ready(group: Group) -> int:
        return max([writer[name].position if name in writer else position[name] for name in inputs_of(group)])

    candidates: dict[object, list[Group]] = {}
    for group in sorted(filter(is_mergeable, grouping.groups), key=lambda group: group.position):
        walk, size = _walk(editor, group)
        large = {name for name in inputs_of(group) if editor[name].shape.size >= size > 1}
        earlier = candidates.setdefault(walk, [])
        for other in reversed(earlier[-_LOOK_BACK:]):
            outputs, members = other.outputs + group.outputs, other.members | group.members
            fits = len(outputs) <= MOST_OUTPUTS and len(members) <= MOST_MEMBERS
            crossed = other.members.keys() & inputs_of(group) or group.members.keys() & inputs_of(other)
            if not fits or crossed or large.isdisjoint(inputs_of(other)):
                continue
            if ready(group) >= other.position:
                if first_read(other) <= group.position:
                    continue
                other.position = group.position
            other.outputs, other.members = outputs, members
            writer |= {node.name: other for node in group.outputs}
            for name in inputs_of(group):
                readers[name].discard(group)
                readers[name].add(other)
            group.members = {}
            break
        else:
            earlier.append(group)
    grouping.groups = [group for group in grouping.groups if group.members]
