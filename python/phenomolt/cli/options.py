"""Command options, derived from the declarations of the functions that the commands call.

An argument's annotation says how its option is typed:

    bool                    --name, and --no-name too unless it is False by default
    Literal                 one of the choices
    Sequence or tuple       several words, or one with commas
    bool or Sequence        those words, none for True, or --no-name
    Mapping                 words such as NAME=VALUE
    int, float or str       one word; "none" if None is allowed and is not the default
"""

import argparse
import inspect
import re
import types
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

from phenomolt.declarations import Argument, arguments_of
from phenomolt.findings import DataError

_COMMA_OUTSIDE_BRACKETS = r",(?![^\[(]*[\])])"


def add_options(
    parser: argparse.ArgumentParser,
    title: str,
    declaration: Callable[..., Any],
    *,
    only: Collection[str] | None = None,
    skip: Collection[str] = (),
    optional: Collection[str] = (),
    switches: Collection[str] = (),
) -> argparse._ArgumentGroup:
    """Add a group of options. One that is not typed stays absent, so Python's default holds.

    `optional` names those that Python requires, but that the command can do without. Each of
    `switches` is offered as --name and --no-name, whatever its type and default.
    """
    group = parser.add_argument_group(title, argument_default=argparse.SUPPRESS)
    for argument in arguments_of(declaration):
        if argument.name not in skip and (only is None or argument.name in only):
            settings = _Option(argument).for_argparse()
            settings["required"] &= argument.name not in optional
            if argument.name in switches:
                settings = {"help": settings["help"], "action": argparse.BooleanOptionalAction}
            if settings.get("nargs") == "*":
                either, text = group.add_mutually_exclusive_group(), "Turn that off."
                either.add_argument(_flag(argument.name), **settings)
                off = _flag(f"no_{argument.name}")
                either.add_argument(off, dest=argument.name, action="store_false", help=text)
            else:
                group.add_argument(_flag(argument.name), **settings)
            if argument.name == "progress":
                text = "The same as --no-progress."
                group.add_argument("--quiet", dest="progress", action="store_false", help=text)
    return group


def add_running_options(group: argparse._ArgumentGroup) -> None:
    """What stands for `executor` on the command line."""
    text = "Fit on a Dask cluster: its scheduler's address, or its scheduler.json."
    group.add_argument("--scheduler", metavar="ADDRESS", help=text)


def read_options(typed: argparse.Namespace, declaration: Callable[..., Any]) -> dict[str, Any]:
    """The arguments of `declaration` that were typed, as Python values."""
    return {
        argument.name: _Option(argument).read(getattr(typed, argument.name))
        for argument in arguments_of(declaration)
        if getattr(typed, argument.name, None) is not None
    }


def number_or_text(word: str) -> int | float | str:
    try:
        number = float(word)
    except ValueError:
        return word
    return int(number) if re.fullmatch(r"-?\d{1,15}", word) else number


def pairs(words: Iterable[str], option: str, example: str) -> dict[str, str]:
    """Words such as NAME=VALUE. Only the name may hold an equals sign."""
    parts = [word.rpartition("=") for word in words]
    for name, _, value in parts:
        if not name:
            raise DataError(f"--{option} takes pairs such as {example}, not {value!r}.")
    return {name.strip(): value.strip() for name, _, value in parts}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


class _Types:
    """The members of a union."""

    def __init__(self, annotations: Iterable[Any]) -> None:
        self.metavar: str | None = None
        self.example: str | None = None
        self.members = [member for one in annotations for member in self._flatten(one)]
        literals = (get_args(m) for m in self.members if get_origin(m) is Literal)
        self.choices = {str(choice): choice for choices in literals for choice in choices}
        self.plain = [m for m in self.members if m in (str, int, float, bool, Any)]

    def _flatten(self, annotation: Any) -> Iterator[Any]:
        if get_origin(annotation) is Annotated:
            annotation, *texts = get_args(annotation)
            self.metavar, self.example = self.metavar or texts[0], self.example or texts[-1]
            yield from self._flatten(annotation)
        elif get_origin(annotation) in (typing.Union, types.UnionType):
            for member in get_args(annotation):
                yield from self._flatten(member)
        else:
            yield annotation

    def inside(self, *origins: Any, last_only: bool = False) -> "_Types | None":
        """What the members of these container types hold."""
        contents = [get_args(m) for m in self.members if get_origin(m) in origins]
        held = [one for parts in contents for one in (parts[-1:] if last_only else parts)]
        return _Types(held) if held else None

    def value(self, word: str, may_be_none: bool = True) -> Any:
        if may_be_none and types.NoneType in self.members and word.lower() == "none":
            return None
        is_numeric = int in self.members or float in self.members
        return self.choices.get(word, number_or_text(word) if is_numeric else word)


class _Option:
    def __init__(self, argument: Argument) -> None:
        self._argument, self._types = argument, _Types([argument.annotation])
        self._items = self._types.inside(Sequence, Iterable, tuple, list)
        self._values = self._types.inside(Mapping, dict, last_only=True)

    def for_argparse(self) -> dict[str, Any]:
        kinds, default, text = self._types, self._argument.default, self._argument.help
        is_required = default is inspect.Parameter.empty
        if not (is_required or default is None or default is False or default == ()):
            shown = f"{default:.4g}" if isinstance(default, float) else default
            text += f" Default: {'yes' if default is True else shown}."
        common = {"help": text.replace("%", "%%"), "required": is_required}
        if contents := self._items or self._values:
            fallback = "VALUE" if self._items else "NAME=VALUE"
            metavar = kinds.metavar or (self._items and contents.metavar) or fallback
            count = "*" if bool in kinds.plain else "+"
            return common | {"nargs": count, "action": "extend", "metavar": metavar}
        if kinds.plain == [bool]:
            action = "store_true" if default is False else argparse.BooleanOptionalAction
            return common | {"action": action}
        if kinds.choices and not kinds.plain:
            return common | {"choices": list(kinds.choices)}
        if kinds.plain in ([int], [float]) and not kinds.choices:
            (number,) = kinds.plain
            metavar = kinds.metavar or ("N" if number is int else "X")
            return common | {"type": number, "metavar": metavar}
        return common | {"metavar": kinds.metavar}

    def read(self, typed: Any) -> Any:
        if isinstance(typed, str):
            return self._types.value(typed, may_be_none=self._argument.default is not None)
        if not isinstance(typed, list):
            return typed
        if not typed:
            return True
        words = typed
        if len(typed) == 1:
            words = [word.strip() for word in re.split(_COMMA_OUTSIDE_BRACKETS, typed[0])]
        if self._values and "=" in typed[0]:
            return self._read_pairs(words if all("=" in word for word in words) else typed)
        if len(words) == 1 and (self._types.plain or words[0] in self._types.choices):
            return self._types.value(words[0], may_be_none=False)
        return list(map(self._items.value, words)) if self._items else self._read_pairs(words)

    def _read_pairs(self, words: list[str]) -> dict[str, Any]:
        assert self._values is not None
        given = pairs(words, _flag(self._argument.name)[2:], self._types.example or "NAME=VALUE")
        if items := self._values.inside(Sequence):
            lists = {name: filter(None, word.split(",")) for name, word in given.items()}
            return {name: list(map(items.value, words)) for name, words in lists.items()}
        values = {name: self._values.value(word) for name, word in given.items()}
        if self._values.plain == [float] and str in map(type, values.values()):
            raise DataError(
                f"{_flag(self._argument.name)} takes words such as NAME=0.5, and a value in "
                f"{words} is not a number."
            )
        return values
