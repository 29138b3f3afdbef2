"""The lists of modules in a quantization_config: plain names, globs and regular expressions."""

import fnmatch
import re
from collections.abc import Iterable

from readyby.sizing.config import NotUnderstoodError, quote

_LANGUAGE_PREFIX = re.compile(r"^((model|language_model|backbone|transformer)\.)+")
_PREFIXES = ("model.", "model.language_model.", "language_model.model.", "backbone.")
_LATER_EXPERT = re.compile(r"\.experts\.[1-9]")

# A config is a tenant's file, and Python's matcher cannot be interrupted: allow only patterns that it runs quickly.
_MOST_EXPRESSIONS = 64
_LONGEST_EXPRESSION = 200
_MOST_REPEATS = 3
_MOST_BRANCHES = 256


class ModuleNames:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._names: set[str] = set()
        self._globs: list[re.Pattern[str]] = []
        self._expressions: list[re.Pattern[str]] = []
        for pattern in patterns:
            if pattern.startswith("re:"):
                self._expressions.append(_compile(pattern.removeprefix("re:")))
                continue
            name = _LANGUAGE_PREFIX.sub("", pattern).strip(".")
            if "*" not in name.rstrip("*"):
                self._names.add(name.rstrip("*").rstrip("."))
            elif not _LATER_EXPERT.search(name):
                self._globs.append(re.compile(fnmatch.translate(f"*{name[:_LONGEST_EXPRESSION]}*")))
        if len(self._expressions) + len(self._globs) > _MOST_EXPRESSIONS:
            raise NotUnderstoodError(f"has over {_MOST_EXPRESSIONS} patterns in one list of quantization_config")

    def __contains__(self, module: str) -> bool:
        """`module` is a path below the language model, such as layers.3.mlp.down_proj."""
        steps = module.split(".")
        spans = (".".join(steps[start:end]) for end in range(len(steps) + 1) for start in range(end))
        if self._names and not self._names.isdisjoint(spans):
            return True
        if any(glob.match(module) for glob in self._globs):
            return True
        return any(pattern.match(prefix + module) for pattern in self._expressions for prefix in ("", *_PREFIXES))


def _compile(expression: str) -> re.Pattern[str]:
    # Digits are few in a module's name, so repeating them is cheap.
    costly = re.sub(r"(\\d|\[0-9\])[*+]|\\.", "_", expression)
    branches = 2 ** costly.replace("(?", "(").count("?")
    for group in re.split(r"[()]", costly):
        branches *= group.count("|") + 1
    repeats = len(re.findall(r"[*+{]", costly.removesuffix(".*")))
    is_slow = repeats > _MOST_REPEATS or branches > _MOST_BRANCHES or re.search(r"\)[*+{]|[*+]\??\.[*+]", costly)
    if is_slow or len(expression) > _LONGEST_EXPRESSION:
        raise NotUnderstoodError(f"has too intricate a pattern in quantization_config, {quote(expression)}")
    try:
        return re.compile(expression)
    except (re.error, OverflowError):
        raise NotUnderstoodError(f"has an invalid pattern in quantization_config, {quote(expression)}") from None
