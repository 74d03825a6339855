"""What a release offered goes on working. Anything may be added to it."""

import inspect
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.released import surface

LINES = [
    line
    for listing in sorted(Path(__file__).parent.glob("*/surface.txt"))
    for line in listing.read_text().splitlines()
]


def exists(name):
    """Whether a module exports the name, or a class has it as a method, a property or a field."""
    parent, _, last = name.rpartition(".")
    try:
        owner = resolve_name(parent)
    except (AttributeError, ImportError):
        return False
    if inspect.isclass(owner):
        return hasattr(owner, last) or last in surface.members(owner)
    return hasattr(owner, last) and last in getattr(owner, "__all__", [last])


def accepts(function, arguments):
    """Whether each call that suited `arguments`, such as "a, b=..., *, c", suits the function."""
    old = inspect.signature(eval(f"lambda {arguments}: None")).parameters.values()
    named = [each for each in old if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    positional = [each.name for each in named if each.kind != each.KEYWORD_ONLY]
    new = surface.signature(function)
    try:
        new.bind(**{each.name: None for each in named})
        new.bind(**{each.name: None for each in named if each.default is each.empty})
        return list(new.bind_partial(*positional).arguments) == positional
    except TypeError:
        return False


def test_public_names_take_the_arguments_that_they_took():
    broken = []
    for line in (line for line in LINES if line.startswith(surface.PACKAGES)):
        name, is_called, arguments = line.removesuffix(")").partition("(")
        if not exists(name):
            broken.append(f"{name} is gone")
        elif is_called and not accepts(resolve_name(name), arguments):
            broken.append(f"{line} has become {surface.signature(resolve_name(name))}")
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(("start", "listing"), [("ctm ", surface.commands), ("key ", surface.keys)])
def test_options_and_keys_remain(start, listing):
    released, current = {line for line in LINES if line.startswith(start)}, set(listing())
    assert released
    assert sorted(released - current) == []


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b=1, *, c=2: None, True),
        (lambda a, b=1, c=2, added=3: None, True),
        (lambda a, added=3, b=1, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, b=1, *, renamed=2: None, False),
        (lambda a, b, *, c=2: None, False),
        (lambda a, b=1, *, c=2, needed: None, False),
    ],
)
def test_only_additions_are_accepted(function, expected):
    assert accepts(function, "a, b=..., *, c=...") is expected
