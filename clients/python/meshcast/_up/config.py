"""A config that was given as a dict, in the YAML that the program reads."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

# JSON is YAML, but for these. A quoted text is matched too, so that it is passed over whole.
NOT_YAML = re.compile(r'"(?:[^"\\]|\\.)*"|Infinity|NaN')
YAML_FLOATS = {"Infinity": ".inf", "NaN": ".nan"}
PLACE = re.compile(r"(?<=meshcast: )-:(\d+)(?=: )")  # a line of standard input, in a message


def plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays
        return value.tolist()
    raise TypeError(f"a config cannot hold a {type(value).__name__}")


def as_json(config: Mapping[str, Any]) -> str:
    """With a line for each key, for errors to name. YAML has no escaped surrogate pairs."""
    return json.dumps(config, ensure_ascii=False, default=plain, indent=1)


def as_yaml(config: Mapping[str, Any]) -> bytes:
    text = as_json(config)
    return NOT_YAML.sub(lambda found: YAML_FLOATS.get(found[0], found[0]), text).encode()


def paths_by_line(value: Any, path: str) -> Iterator[str]:
    """For each line that json.dumps gives the value, the path of what is on that line."""
    yield path
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths_by_line(item, f"{path}[{key!r}]")
        yield path


def name_keys(config: Mapping[str, Any]) -> Callable[[str], str]:
    """A filter for the program's log. It puts the dict's keys in place of as_yaml's lines."""
    paths = dict(enumerate(paths_by_line(json.loads(as_json(config)), "config"), start=1))
    return lambda log: PLACE.sub(lambda found: paths.get(int(found[1]), "config"), log)


def name_shape(log: str) -> str:
    """The same for a config that holds only a shape."""
    return PLACE.sub("shape", log)
