"""A config that was given as a dict, in the YAML that the program reads."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

# JSON is YAML, but for these. A quoted text is matched too, so that it is passed over whole.
NOT_YAML = re.compile(r'"(?:[^"\\]|\\.)*"|Infinity|NaN')
YAML_FLOATS = {"Infinity": ".inf", "NaN": ".nan"}


def plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays
        return value.tolist()
    raise TypeError(f"a config cannot hold a {type(value).__name__}")


def as_yaml(config: Mapping[str, Any]) -> bytes:
    """With a line for each key, for errors to name. YAML has no escaped surrogate pairs."""
    text = json.dumps(config, ensure_ascii=False, default=plain, indent=1)
    return NOT_YAML.sub(lambda found: YAML_FLOATS.get(found[0], found[0]), text).encode()
