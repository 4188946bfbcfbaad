"""Validates the arguments that name an output file or directory. `name` is the argument's name in messages."""

from lipreading.errors import InvalidArgumentError
from lipreading.storage.location import Location, PathLike
from lipreading.storage.registry import get_backend_class


def parse_writable_location(text: PathLike, name: str) -> Location:
    location = Location.parse(text)
    require_writable(location, name)
    return location


def parse_output_file(text: PathLike, name: str, suffixes: tuple[str, ...]) -> Location:
    """Return `text` as a writable file whose name ends in one of `suffixes`."""
    file = parse_writable_location(text, name)
    if not file.name.lower().endswith(suffixes) or file.is_directory():
        expected_suffixes = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise InvalidArgumentError(f"{name} must be a file whose name ends in {expected_suffixes}, and {file} is not.")
    return file


def require_writable(location: Location, name: str) -> None:
    if not get_backend_class(location.root).is_writable:
        raise InvalidArgumentError(f"{name} must be a path or an s3:// URL, and {location} is neither.")


def require_not_file(location: Location) -> None:
    if location.is_file():
        raise InvalidArgumentError(f"{location} is a file. Specify a directory.")
