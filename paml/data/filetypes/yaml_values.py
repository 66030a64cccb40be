"""A YAML document in which every value stays text, so that a class called `no` keeps its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ...core.errors import PamlError
from .. import limits
from .text import TextFile


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """A key that comes again with another value would hide the first."""
        found: dict[Any, Any] = {}
        for key_node, value_node in node.value:
            key, value = (self.construct_object(each, deep) for each in (key_node, value_node))
            first = found.setdefault(key, value) if isinstance(key, str) else None
            if first is not value and not (isinstance(first, str) and first == value):
                problem = "a key is repeated, or is not text"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
        return found


def read_yaml(text: TextFile) -> Any:
    with naming_yaml_faults(text.path):
        return yaml.load(text.read().rstrip("\x1a"), _Loader)


@contextmanager
def naming_yaml_faults(path: Path) -> Iterator[None]:
    name = path.name
    if path.stat().st_size > limits.YAML:
        raise PamlError(f"{name}: a YAML file may have at most {limits.YAML:,} bytes.")
    try:
        yield
    except PamlError:
        raise
    except RecursionError:
        raise PamlError(f"{name}: {limits.TOO_DEEP}. Mend the file.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f"{name}, line {mark.line + 1}" if mark else name
        raise PamlError(
            f"{where}: not valid YAML ({limits.shorten(str(cause))}). Mend the file."
        ) from None
