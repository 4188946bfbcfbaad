"""Declares each option of a job once, as a field of a frozen `Config` dataclass.

Validation, the Click options (`lipreading.cli.options`) and the keywords of the Python API all derive from the fields.
This module is imported by `--help`, so it must not import heavy libraries.
"""

import functools
import inspect
import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple, Self, get_args, get_origin

from lipreading.errors import InvalidArgumentError

_METADATA_KEY = "option"
_TRUE_STRINGS = ("1", "true", "t", "yes", "y", "on")
_FALSE_STRINGS = ("0", "false", "f", "no", "n", "off", "")


class OptionType:
    """Validates and normalizes the values of an option. Subclass it for a new kind of value."""

    is_repeatable = False  # Whether the option may occur several times on one command line.

    def convert(self, value: Any) -> Any:
        """Return the normalized `value`, or raise `ValueError("expected ...")`. It must be idempotent."""
        raise NotImplementedError

    def parse_arguments(self, arguments: Sequence[str]) -> Any:
        """Return the value of a repeatable option from all its command-line `arguments`, or raise `ValueError`."""
        raise NotImplementedError

    def format_arguments(self, value: Any) -> list[str]:
        """Return the command-line form of a normalized `value`, with one string per occurrence of the option."""
        return [str(value)]


class Text(OptionType):
    """Accepts a string, a path or any other scalar, and returns a string."""

    def convert(self, value: Any) -> str:
        if isinstance(value, list | tuple | set | dict):
            raise ValueError("expected one value")
        return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


class DelimitedText(Text):
    """Accepts a string or a collection of items, and returns the items joined by `delimiter`."""

    def __init__(self, delimiter: str = ",") -> None:
        self.delimiter = delimiter

    def convert(self, value: Any) -> str:
        if isinstance(value, list | tuple | set):
            return self.delimiter.join(map(str, value))
        return super().convert(value)


class Choice(OptionType):
    """Accepts one of the strings in `choices`."""

    def __init__(self, choices: Iterable[str]) -> None:
        self.choices = tuple(map(str, choices))

    def convert(self, value: Any) -> str:
        if str(value) not in self.choices:
            raise ValueError(f"expected one of {', '.join(self.choices)}")
        return str(value)


class Flag(OptionType):
    """Accepts a boolean, or its common representations such as 1 and "yes"."""

    def convert(self, value: Any) -> bool:
        spelling = str(value).strip().lower()
        if spelling not in (*_TRUE_STRINGS, *_FALSE_STRINGS):
            raise ValueError("expected True or False")
        return spelling in _TRUE_STRINGS


class Number[T: (int, float)](OptionType):
    """Accepts a number or numeric string from `minimum` to `maximum`. An open bound excludes its own value."""

    number_type: type[T]
    description: str

    def __init__(
        self, minimum: T | None = None, maximum: T | None = None, *, min_open: bool = False, max_open: bool = False
    ) -> None:
        self.minimum: T | None = minimum
        self.maximum: T | None = maximum
        self.min_open = min_open
        self.max_open = max_open

    def convert(self, value: Any) -> T:
        try:
            # Other types are parsed from their decimal form, so that 2.5 is not truncated to 2, True is not taken
            # as 1, and np.float32(0.1) is persisted as 0.1.
            number = value if type(value) is self.number_type else self.number_type(str(value))
        except ValueError:
            raise ValueError(self._format_expectation()) from None
        if not self._is_in_range(number):
            raise ValueError(self._format_expectation())
        return number

    def _is_in_range(self, number: T) -> bool:
        if isinstance(number, float) and math.isnan(number):
            return False
        if self.minimum is not None and (number <= self.minimum if self.min_open else number < self.minimum):
            return False
        return self.maximum is None or (number < self.maximum if self.max_open else number <= self.maximum)

    def _format_expectation(self) -> str:
        bounds = []
        if self.minimum is not None:
            bounds.append(f"{'>' if self.min_open else '>='} {self.minimum}")
        if self.maximum is not None:
            bounds.append(f"{'<' if self.max_open else '<='} {self.maximum}")
        return f"expected {self.description} {' and '.join(bounds)}".rstrip()


class Integer(Number[int]):
    number_type = int
    description = "an integer"


class Float(Number[float]):
    number_type = float
    description = "a number"


class Converted[Input, Output]:
    """Annotates a field whose keyword accepts `Input`, and whose attribute holds the normalized `Output`.

    It is never instantiated. Type checkers derive both types from the descriptor methods.
    """

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type) -> Output: ...

        def __set__(self, instance: object, value: Input) -> None: ...


type OptionalPath = Converted[str | os.PathLike[str] | None, str | None]
type OptionalList = Converted[str | os.PathLike[str] | Sequence[str] | set[str] | None, str | None]


class OptionSpec(NamedTuple):
    """Holds the arguments of `declare_option`."""

    type: OptionType
    help: str
    default: Any
    default_text: str | None
    metavar: str | None
    flag: str | None
    negative_flag: str | None
    section: str | None
    persisted_as: str | None

    def get_flag(self, name: str) -> str:
        """Return the command-line spelling of this option, whose field is called `name`."""
        return self.flag or f"--{name.replace('_', '-')}"


def declare_option(
    option_type: OptionType,
    help: str = "",
    *,
    default: Any = None,
    default_text: str | None = None,
    metavar: str | None = None,
    flag: str | None = None,
    negative_flag: str | None = None,
    section: str | None = None,
    persisted_as: str | None = None,
) -> Any:
    """Return a dataclass field that declares one option of a `Config`.

    Args:
        option_type: Validates the value, and sets its range.
        help: The description in `--help`.
        default: The value when the option is omitted or None. The default, None, means "not specified".
        default_text: What `--help` shows as the default when that is resolved later, for example from a dataset.
        metavar: The placeholder of the value in `--help`.
        flag: The command-line spelling, if it is not the field's name with dashes.
        negative_flag: The spelling that sets a `Flag` to False, such as "--no-flip".
        section: The heading under which `--help` lists the option.
        persisted_as: "RECORD.KEY", if the output stores the value and a later run inherits it.
    """
    spec = OptionSpec(option_type, help, default, default_text, metavar, flag, negative_flag, section, persisted_as)
    return field(default=default, metadata={_METADATA_KEY: spec})


def copy_option(config_class: type[Config], name: str, **changes: Any) -> Any:
    """Return a field that declares the option `name` of `config_class` again, with `changes` to its `OptionSpec`."""
    spec = config_class.get_option_specs()[name]._replace(**changes)
    return field(default=spec.default, metadata={_METADATA_KEY: spec})


@dataclass(frozen=True)
class Config:
    """The base class of job configurations. Construction validates and normalizes every declared option.

    To validate a combination of options, override `__post_init__` and call the inherited method first.
    """

    def __post_init__(self) -> None:
        for name, spec in self.get_option_specs().items():
            value = getattr(self, name)
            normalized = spec.default if value is None else convert_value(spec.type, name, value)
            object.__setattr__(self, name, normalized)

    @classmethod
    def get_option_specs(cls) -> dict[str, OptionSpec]:
        """Return the declared options by field name, with those of base classes first."""
        return {item.name: item.metadata[_METADATA_KEY] for item in fields(cls) if _METADATA_KEY in item.metadata}

    @classmethod
    def from_config(cls, other: Config) -> Self:
        """Return an instance of exactly this class, with its option values taken from `other`."""
        return cls(**{name: getattr(other, name) for name in cls.get_option_specs()})

    def get_overrides(self, record: str) -> dict[str, Any]:
        """Return the specified options that are persisted in `record`, by their stored keys."""
        overrides = {}
        for name, spec in self.get_option_specs().items():
            option_record, _, key = (spec.persisted_as or "").partition(".")
            if option_record == record and getattr(self, name) is not None:
                overrides[key] = getattr(self, name)
        return overrides

    def to_arguments(self) -> list[str]:
        """Return the command-line arguments of the options that differ from their defaults, in field order."""
        arguments = []
        for name, spec in self.get_option_specs().items():
            value = getattr(self, name)
            if value == spec.default:
                continue
            if not isinstance(spec.type, Flag):
                for argument in spec.type.format_arguments(value):
                    arguments += [spec.get_flag(name), argument]
            elif value:
                arguments.append(spec.get_flag(name))
            elif spec.negative_flag:
                arguments.append(spec.negative_flag)
        return arguments


def convert_value(option_type: OptionType, name: str, value: Any) -> Any:
    """Return `value` normalized by `option_type`. If it is invalid, raise `InvalidArgumentError` for `name`."""
    try:
        return option_type.convert(value)
    except (ValueError, TypeError) as error:
        raise InvalidArgumentError(f"Invalid value for {name}: {error}, got {value!r}.") from None


def accept_arguments[**P, C, R](call_class: Callable[P, C]) -> Callable[[Callable[[C], R]], Callable[P, R]]:
    """Return a decorator that gives a function of one `call_class` instance the signature of that class.

    `call_class` is a dataclass that subclasses a `Config` and adds the positional parameters of the call. Type checkers
    and `help()` then see every option as a typed keyword, without a second declaration.
    """

    def decorate(function: Callable[[C], R]) -> Callable[P, R]:
        signature = _build_signature(call_class, function)

        @functools.wraps(function)
        def call_function(*args: Any, **kwargs: Any) -> R:
            specified = {}
            for name, value in kwargs.items():
                if name in signature.parameters:
                    specified[name] = value
                elif value is not None:  # None means "not specified", whatever the keyword.
                    suggestion = format_suggestion(name, signature.parameters)
                    raise InvalidArgumentError(f"{function.__name__} has no option {name!r}.{suggestion}")
            return function(call_class(*args, **specified))

        call_function.__signature__ = signature  # type: ignore[attr-defined]
        return call_function

    return decorate


def _build_signature(call_class: Any, function: Callable[..., Any]) -> inspect.Signature:
    """Return a signature with the fields of `call_class` as parameters, and the return type of `function`."""
    from annotationlib import Format

    annotations = {item.name: _get_input_type(item.type) for item in fields(call_class)}
    parameters = [
        parameter.replace(annotation=annotations[name])
        for name, parameter in inspect.signature(call_class, annotation_format=Format.FORWARDREF).parameters.items()
    ]
    return_type = inspect.signature(function, annotation_format=Format.FORWARDREF).return_annotation
    return inspect.Signature(parameters, return_annotation=return_type)


def _get_input_type(annotation: Any) -> Any:
    """Return the `Input` type of a `Converted` annotation or its alias, and any other annotation unchanged."""
    resolved = getattr(annotation, "__value__", annotation)
    return get_args(resolved)[0] if get_origin(resolved) is Converted else annotation


def format_suggestion(misspelled: str, names: Iterable[str]) -> str:
    """Return " Did you mean 'NAME'?" for the closest match of `misspelled` in `names`, or "" if none is close."""
    import difflib

    matches = difflib.get_close_matches(misspelled, list(names), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
