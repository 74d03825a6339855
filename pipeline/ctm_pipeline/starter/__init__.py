"""`ctm init`: a first analysis file for a table, with comments, that runs as it stands."""

import os
import textwrap
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import ValidationError

from ctm_pipeline.analysis import parse_analysis
from ctm_pipeline.analysis.file import describe_problems
from ctm_pipeline.base.section import is_url, resolve_location
from ctm_pipeline.dataset import load_dataset
from ctm_pipeline.starter.guesses import guess_cubes, guess_design, guess_response, why_unsuitable
from ctm_pipeline.tables import Request, open_table
from ctm_pipeline.tables.column import toml_key, toml_text
from ctm_pipeline.tables.files import file_name
from ctm_pipeline.tables.reading import Reading, keys_as_options, spell
from ctmcore.base.errors import InputError


@keys_as_options()
def starter_analysis(
    data_location: str | os.PathLike[str],
    response: str,
    *,
    folder: str | os.PathLike[str] = ".",
    covariates: Sequence[str] | None = None,
    weights: str | None = None,
    strata: str | None = None,
    psu: str | None = None,
    event: str | None = None,
    event_values: Sequence[str] = (),
    model: str = "forest",
    **reading: Any,
) -> str:
    """The text of an analysis file to be saved in `folder`. `reading` holds keys of `[data]`."""
    if event_values and not event:
        raise InputError("--event-values needs --event, the column that holds them.")
    reading = {key: value for key, value in reading.items() if value not in (None, [], ())}
    try:
        location = resolve_location(os.fspath(data_location))
        options = Reading(**reading)
    except ValidationError as error:
        raise InputError(describe_problems(error, {}, "The options")) from None
    except ValueError as error:
        raise InputError(f"The data: {error}") from None

    design = {"weights": weights, "strata": strata, "psu": psu}
    taken = [response, *filter(None, (event, *design.values()))]
    with open_table(location, options, [*taken, *(covariates or ())]) as table:
        positions = {table.position(name) for name in taken}
        candidates = [] if covariates else table.names
        passed_over = {n: "its name is not unique" for n in candidates if candidates.count(n) > 1}
        candidates = [n for n in candidates if n not in passed_over]
        candidates = [n for n in candidates if table.position(n) not in positions]
        refused: dict[str, InputError] = {}
        columns, _ = table.read(dict.fromkeys([response, *candidates], Request()), refused)
    if response in refused:
        raise refused[response]

    offered = {key: guess_design(key, candidates) for key in design if design[key] is None}
    chosen = list(covariates or ())
    for name in candidates:
        if name in refused:
            passed_over[name] = str(refused[name]).partition(f"{name!r}")[2].lstrip(",: ")
        elif reason := why_unsuitable(name, columns[name], offered, candidates, len(chosen)):
            passed_over[name] = reason
        else:
            chosen.append(name)
    if not chosen and model != "linear":
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in passed_over.items())
        raise InputError(f"{file_name(location)} has no column to use as a covariate.{reasons}")

    settings = {
        "reading": options.model_dump(exclude_unset=True),
        "response": guess_response(response, event, event_values, columns[response]),
        "covariates": chosen,
        "passed_over": passed_over,
        "design": design,
        "offered": offered,
        "model": model,
    }
    # Loading what has been written so far proves it, and shows the rows that cubes will cover.
    draft = tomllib.loads(_render(**settings, path=location, cubes=None))
    dataset = load_dataset(parse_analysis(draft, folder))
    cubes = guess_cubes(dataset, is_survival=bool(event))
    path = location if is_url(location) else _relative(location, folder)
    return _render(**settings, path=path, cubes=cubes, notes=dataset.summary.notes)


def _relative(location: str, folder: str | os.PathLike[str]) -> str:
    target = Path(location).parent.resolve() / Path(location).name
    relative = Path(os.path.relpath(target, Path(folder).resolve()))
    return (target if relative.parts.count("..") > 2 else relative).as_posix()


def _toml(value: Any) -> str:
    if isinstance(value, str):
        return toml_text(value)
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{toml_key(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return repr(value) if isinstance(value, float) and abs(value) > 1e15 else spell(value)


def _comment(text: str) -> str:
    """Wrapped behind "#", with nothing in it that could end the comment."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return textwrap.fill(printable, 98, initial_indent="#   ", subsequent_indent="#     ")


def _render(**settings: Any) -> str:
    environment = Environment(
        loader=PackageLoader("ctm_pipeline", "starter"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(toml=_toml, comment=_comment)
    return environment.get_template("analysis.toml.jinja").render({"notes": []} | settings)
