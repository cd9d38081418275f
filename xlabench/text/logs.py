"""HLO text out of a log, with its lines still where they were."""

import re

from xlabench.core import Error
from xlabench.text.scanner import NAME

_HEADER = re.compile(rf"(?<![\w.%\"'-])HloModule[ \t]++%?{NAME}(?=[ \t]*+(?:[,:/\n]|ENTRY\b))")
_ENTRY = re.compile(r"^(?>(.{1,400}?)ENTRY ).*\{[ \t]*+\n(.*+)", re.MULTILINE)
_CODE = re.compile(rf"\s*+(?:/[/*]|ENTRY\b|(?:ROOT\s++)?%?{NAME}\s*+(?:\{{|=\s*+(?:\(|\w++\[)))")
_CLOSING_LINE = re.compile(r"^[ \t]*+\}(?:, \w+=[^\n]*+|[ \t]*+)$", re.MULTILINE)

_LABEL = re.compile(rf"XLA [lL]abel: *+(?:ROOT )?(?:%?({NAME}) = )?([^\n]*+)")
_ARRAY = r"\w++\[[^\[\]\n]*+\](?:\{[^{}\n]*+\})?"
_SHAPE = rf"(?:{_ARRAY}|\((?:(?:/\*index=\d+\*/|[(, ])*+{_ARRAY}\)*+)++)"
_CALL = re.compile(rf"(?:({_SHAPE}) )?([a-z][a-z0-9-]*+)(?:\((.*))?")
_OPERAND = re.compile(rf"(?:/\*index=\d+\*/)?({_SHAPE} %?{NAME})(, |\))")
_STATED = re.compile(rf"\bShape: ({_SHAPE})")
_OPERATOR = re.compile(r'Operator: ((?:\w++=(?:"(?:[^"\\\n]|\\.)*+"|\d++) ?)++)')
_CALLEE = re.compile(r"\b(?:to_apply|calls|body|select|\w+_computations?)=")


def program_in(text: str, name: str) -> str:
    """The module in a log, or the instructions that an out-of-memory message lists. Other text stays as it is."""
    if _CODE.match(text) or text.lstrip().startswith("HloModule"):
        return text
    header = _HEADER.search(text)
    if not header and _LABEL.search(text):
        return _allocations(text, name)
    if prefix := _prefix_of_each_line(text):
        # Whatever else is logged meanwhile has another prefix.
        lines = ((prefix.match(line), line) for line in text.split("\n"))
        text = "\n".join(" " * found.end() + line[found.end() :] if found else "" for found, line in lines)
        header = _HEADER.search(text)
    start = header.start() if header else 0
    closing = list(_CLOSING_LINE.finditer(text, start)) if header or prefix else []
    end = closing[-1].end() if closing and not re.search(r"\{[ \t]*\n", text[closing[-1].end() :]) else len(text)
    return re.sub(r"[^\n]", " ", text[:start]) + text[start:end]


def _prefix_of_each_line(text: str) -> re.Pattern[str] | None:
    """What stands before ENTRY, with any numbers in the place of its own, if the next line starts so too."""
    entry = _ENTRY.search(text)
    if not entry or not (prefix := entry[1].strip()):
        return None
    parts = re.findall(r"(\d+)|(\s+)|([^\d\s]+)", prefix)
    general = "".join(r"\d++" if digits else r"\s++" if space else re.escape(other) for digits, space, other in parts)
    pattern = re.compile(rf"\s*+{general}")
    return pattern if pattern.match(entry[2]) else None


def _allocations(text: str, name: str) -> str:
    """Bare instructions, one for each allocation that is listed, and a tuple of them all."""
    lines, names = [""] * (text.count("\n") + 1), dict[str, None]()
    line = 0
    for entry in re.split(r"(?<!=)(?======)", text):
        stated, source, position = _STATED.search(entry), _OPERATOR.search(entry), 0
        shape, metadata = stated[1] if stated else "", f", metadata={{{source[1].strip()}}}" if source else ""
        for label in _LABEL.finditer(entry):
            line, position = line + entry.count("\n", position, label.start()), label.start()
            own_name = label[1] or f"buffer.{len(names) + 1}"
            if own_name not in names and (right_side := _listed_instruction(label[2].rstrip(), shape, metadata)):
                lines[line], names[own_name] = f"%{own_name} = {right_side}", None
        line += entry.count("\n", position)
    if not names:
        raise Error(f"{name} lists allocations after 'XLA label:', but none with its shape")
    return "\n".join(lines) + (f"\nROOT allocations = tuple({', '.join(names)})" if len(names) > 1 else "")


def _listed_instruction(label: str, shape: str, metadata: str) -> str | None:
    """A label may be cut short, lack its operands' shapes, or name a computation, and the message has none of those.

    A fusion then keeps the operands that are known. Any other op becomes a custom call that has its name.
    """
    call = _CALL.match(label)
    if not (shape := (call and call[1]) or shape):
        return None
    opcode, rest = (call[2], call[3] or "") if call else ("instruction", "")
    operands, position = [], 0
    while operand := _OPERAND.match(rest, position):
        operands.append(operand[1])
        position = operand.end()
    has_all_operands = rest[:position].endswith(")") or rest.startswith(")") or opcode == "constant"
    rest = rest.partition(", metadata={")[0] if rest.endswith("...") else rest
    if has_all_operands and rest and not rest.endswith("...") and (opcode == "fusion" or not _CALLEE.search(rest)):
        return f"{shape} {opcode}({rest}{'' if 'metadata=' in rest else metadata}"
    if opcode == "fusion":
        kind = found[1] if (found := re.search(r"kind=(kLoop|kInput|kOutput)\b", rest)) else "kCustom"
        return f"{shape} fusion({', '.join(operands)}), kind={kind}, calls=%unlisted{metadata}"
    return f'{shape} custom-call({", ".join(operands)}), custom_call_target="unlisted {opcode}"{metadata}'
