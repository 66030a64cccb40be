"""Read `--classes`: each class's name, its prompts, and any threshold of its own.

YAML, JSON and TOML all become YAML's nodes, in which each value is still text and knows its line.
"""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ..core.errors import PamlError
from ..data import limits
from ..data.filetypes.text import TextFile
from ..data.filetypes.yaml_values import naming_yaml_faults
from ..data.readers.class_lists import listed_names
from ..processing.phrase_lists import split_lists
from ..processing.phrases import quote
from .named_classes import NamedClass, plain_name

ClassSource = str | os.PathLike[str] | Sequence[Any] | Mapping[str, Any]

MAX_PROMPTS = 10_000
LIST_SUFFIXES = (".txt", ".names", ".labels")
IS_STRUCTURED = re.compile(r"^[-\[{]|:(\s|$)|[=\t]")  # a line that is more than a name
WRAPPERS = {"classes", "class", "names"}
YOLO_KEYS = {"nc", "path", "train", "val", "test"}
SETTINGS = {"name": "name", "prompt": "prompts", "prompts": "prompts", "threshold": "threshold"}
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?\s*%?", re.IGNORECASE)
LAYOUT = "Write a class as `name: prompt`, or `name: {prompts: [one, two], threshold: 0.4}`"


class _Entry(NamedTuple):
    name: Node
    value: Node | None = None


def read_classes(source: ClassSource, encoding: str | None = None) -> list[NamedClass]:
    """source: a file, or the list or dictionary that one would hold."""
    if not isinstance(source, str | os.PathLike):
        return _Reader("classes").read(_as_node(source))
    if not (path := Path(source).expanduser()).is_file():
        cause = "this is not a file" if path.exists() else "no such file"
        raise PamlError(f"{source}: {cause}. --classes takes a YAML, JSON, TOML or text file.")
    reader, suffix = _Reader(path.name, has_lines=True), path.suffix.lower()
    with naming_yaml_faults(path):
        if suffix in LIST_SUFFIXES and (lines := _as_lines(listed_names(path, encoding))):
            return reader.read(lines)
        text = TextFile(path, encoding).read().rstrip("\x1a").lstrip("\ufeff").replace("\xa0", " ")
        if suffix != ".toml":
            return reader.read(yaml.compose(text.expandtabs(), yaml.BaseLoader))
        try:
            return _Reader(path.name).read(_as_node(tomllib.loads(text)))
        except tomllib.TOMLDecodeError as error:
            raise PamlError(f"{path.name}: not valid TOML. {limits.shorten(str(error))}.") from None


def _as_lines(names: Mapping[int, str]) -> Node | None:
    if any(map(IS_STRUCTURED.search, names.values())):
        return None
    marks: dict[int, Any] = {row: yaml.Mark("", 0, row, 0, None, 0) for row in names}
    lines = [ScalarNode("", name, marks[row], marks[row], '"') for row, name in names.items()]
    return SequenceNode("", [line for line in lines if line.value])


def _as_node(value: Any) -> Node | None:
    return yaml.compose(json.dumps(value, default=str), yaml.BaseLoader)


@dataclass
class _Reader:
    file: str
    has_lines: bool = False

    def read(self, root: Node | None) -> list[NamedClass]:
        classes, count = dict[str, NamedClass](), 0
        for entry in self._entries(root) if root else ():
            if (key := plain_name((own := self._class(entry)).name)) in classes:
                advice = "Give it once, with a list of its prompts"
                raise self._fault(entry.name, f"the class {quote(own.name)} comes twice. {advice}")
            classes[key] = own
            if (count := count + len(own.prompts)) > MAX_PROMPTS:
                raise self._fault(entry.name, f"a file may have {MAX_PROMPTS:,} prompts")
        if not classes:
            raise PamlError(f"{self.file}: it names no class. {LAYOUT}.")
        first, *others = classes.values()
        if not others and first.prompts == (first.name,) and re.search("[,;]", first.name):
            raise self._fault(entry.name, f"{quote(first.name)} is a list. Give each class a line")
        return [first, *others]

    def _entries(self, root: Node) -> Iterator[_Entry]:
        root, has_ids = self._unwrap(root)
        if isinstance(root, ScalarNode):
            raise self._fault(root, f"{quote(root.value)} is no list of classes. {LAYOUT}")
        if isinstance(root, SequenceNode):
            return map(self._item, (item for item in root.value if not _is_empty(item)))
        keys = [self._text(key) for key, _ in root.value]
        are_plain = all(isinstance(value, ScalarNode) for _, value in root.value)
        if are_plain and has_ids and all(map(str.isdecimal, keys)):
            return (_Entry(name) for _, name in root.value)
        counted = ([str(first + n) for n in range(len(keys))] for first in (0, 1))
        if keys and are_plain and keys in counted:
            advice = "For ids, put them under `names:`. For names, write `0: [prompt]`"
            raise self._fault(root, f"these numbers may be ids or the classes' names. {advice}")
        return (self._pair(*pair) for pair in root.value)

    def _unwrap(self, root: Node) -> tuple[Node, bool]:
        """The classes may lie under one key. Under YOLO's `names`, they may have ids."""
        pairs = root.value if isinstance(root, MappingNode) else []
        keys = [self._text(key).lower() for key, _ in pairs]
        for place, (key, value) in enumerate(pairs):
            others = {*keys[:place], *keys[place + 1 :]}
            if keys[place] not in WRAPPERS:
                continue
            is_yolo = keys[place] == "names" and others & YOLO_KEYS and "names" not in others
            if others and not is_yolo:
                cause = f"{quote(min(others))} stands beside `{keys[place]}`"
                raise self._fault(key, f"{cause}, which must hold all the classes and settings")
            return value, keys[place] == "names"
        if "nc" in keys and YOLO_KEYS.intersection(keys) != {"nc"}:
            raise self._fault(root, "this data.yaml has no `names`. Add them")
        return root, False

    def _item(self, item: Node) -> _Entry:
        """`- name`, `- name: prompts`, or settings with a `name` among them."""
        if not isinstance(item, MappingNode):
            return _Entry(item)
        if names := [value for key, value in item.value if self._text(key).lower() == "name"]:
            return _Entry(names[0], item)
        if len(item.value) != 1:
            raise self._fault(item, f"this class has no `name`. {LAYOUT}")
        return self._pair(*item.value[0])

    def _pair(self, key: Node, value: Node) -> _Entry:
        if self._text(key).lower() in SETTINGS:
            raise self._fault(key, f"`{key.value}` belongs to one class. Indent it under its name")
        return _Entry(key, value)

    def _class(self, entry: _Entry) -> NamedClass:
        name, value = self._text(entry.name), entry.value
        settings: dict[str, Node] = {}
        if isinstance(value, MappingNode):
            for key, own in value.value:
                setting = SETTINGS.get(self._text(key).lower())
                if not setting or (setting == "name" and self._text(own) != name):
                    cause = f"{quote(name)} takes `prompts` and `threshold`, not {quote(key.value)}"
                    raise self._fault(key, cause)
                if setting in settings:
                    raise self._fault(key, f"{quote(name)} has `{setting}` twice. Keep one")
                settings[setting] = own
        elif value:
            is_number = isinstance(value, ScalarNode) and NUMBER.fullmatch(value.value)
            settings["threshold" if is_number else "prompts"] = value
        given = {setting: own for setting, own in settings.items() if not _is_empty(own)}
        prompts = self._prompts(name, given["prompts"]) if "prompts" in given else ()
        threshold = self._threshold(name, given["threshold"]) if "threshold" in given else None
        return NamedClass(name, prompts or (name,), threshold)

    def _prompts(self, name: str, node: Node) -> tuple[str, ...]:
        items, prompts = node.value if isinstance(node, SequenceNode) else [node], []
        for item in (item for item in items if not _is_empty(item)):
            text = self._text(item)
            is_flag = item is node and text.lower() in ("true", "false")
            if is_flag or (NUMBER.fullmatch(text) and not text.isdecimal()):
                raise self._fault(item, f"{quote(text)} is no prompt for {quote(name)}. {LAYOUT}")
            try:
                prompts += split_lists([*filter(str.strip, _whole(item.value).splitlines())])
            except PamlError as error:
                raise self._fault(item, str(error).rstrip(".")) from None
        return tuple({plain_name(prompt): prompt.strip() for prompt in prompts}.values())

    def _threshold(self, name: str, node: Node) -> float:
        text = self._text(node)
        is_number = NUMBER.fullmatch(text) and "%" not in text
        if is_number and 0 <= (value := float(text.replace(",", "."))) <= 1:
            return value
        cause = f"the threshold of {quote(name)} is {quote(text)}"
        raise self._fault(node, f"{cause}. Give a score from 0 to 1, such as 0.4")

    def _text(self, node: Node) -> str:
        if not isinstance(node, ScalarNode):
            raise self._fault(node, f"a list or settings stand in place of text. {LAYOUT}")
        if len(text := " ".join(_whole(node.value).split())) > limits.PHRASE:
            raise self._fault(node, f"{quote(text)} has more than {limits.PHRASE:,} characters")
        if not any(map(str.isprintable, text.replace(" ", ""))):
            raise self._fault(node, "a name or a prompt is empty")
        if not node.style and node.end_mark.line > node.start_mark.line:
            cause = f"several lines run together as {quote(text)}"
            raise self._fault(node, f"{cause}. Start each with a dash and a space")
        return text

    def _fault(self, node: Node, cause: str) -> PamlError:
        line = f", line {node.start_mark.line + 1}" if self.has_lines else ""
        return PamlError(f"{self.file}{line}: {cause}.")


def _is_empty(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and node.value in ("", "~", "null")


def _whole(text: str) -> str:
    """JSON writes an emoji as two halves, which YAML leaves apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
