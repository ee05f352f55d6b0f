"""The subcommands, their flags and their help."""

import argparse
import dataclasses
import functools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from absl import flags

import tfp_setflow
from tfp_setflow.arguments import AUTO, FAMILY_NAMES, PRESET_NAMES

_TEXT = flags.DEFINE_string
_LIST = flags.DEFINE_list
_SWITCH = flags.DEFINE_bool


def _whole(least: int, most: int = 2**31 - 1) -> Callable[..., flags.FlagHolder]:
    return functools.partial(flags.DEFINE_integer, lower_bound=least, upper_bound=most)


def _one_of(*choices: str) -> Callable[..., flags.FlagHolder]:
    return functools.partial(flags.DEFINE_enum, enum_values=choices)


# Each flag's definition, its default and its help.
_FLAGS: dict[str, tuple[Callable[..., Any], Any, str]] = {
    "output": (_TEXT, None, "Where to write; the name's ending gives the format. Tables are printed without it."),
    "set_column": (_TEXT, None, "The column that names each row's set. If there is none, a file is one set."),
    "time_column": (_TEXT, None, "The column of numbers or dates along which a set's rows follow each other."),
    "columns": (_LIST, None, "The columns to model, or with --target the features. Default: all that can be."),
    "set_table": (_TEXT, None, "A table with one row for each set, joined by --set_column or by the files' names."),
    "schema": (_TEXT, None, 'A JSON file that overrides the inferred kinds of columns, such as {"zip": "category"}.'),
    "label": (_TEXT, None, "The column of each set's class; 'folder' takes the name of each file's folder."),
    "set_target": (_TEXT, None, "The column of a number that each set has once, to predict from the set's rows."),
    "plot": (_TEXT, None, "Where to draw the oddest sets beside usual ones: a .png, .pdf or .svg."),
    "key": (_TEXT, None, "The array to read from NPZ and HDF5 files, or the sheet of a workbook."),
    "encoding": (_TEXT, "utf-8", "The encoding of text tables."),
    "decimal": (_one_of("point", "comma"), None, "The decimal mark, for a table whose numbers do not tell."),
    "drop_gaps": (_SWITCH, False, "Leave out rows that lack a number, and count them."),
    "skip_bad_files": (_SWITCH, False, "Go on without the files that cannot be read, and list them."),
    "points_per_mesh": (_whole(2, 4_000_000), 2048, "How many points to draw from a mesh, by area."),
    "normalize": (
        _one_of("center", "scale", "pose"),
        None,
        "Centre each set's positions, also scale them, or also turn them to a standard pose. The model remembers this.",
    ),
    "preset": (
        _one_of(AUTO, *PRESET_NAMES),
        AUTO,
        "Fit this flow to the numbers alone. With auto, a table is modelled whole, surfaces get default, and other "
        "sets latent.",
    ),
    "folds": (
        _whole(0, 20),
        None,
        "Further fits that score the data out of fold. Default: 5, or fewer for large data.",
    ),
    "target": (_LIST, None, "The columns to predict, for a regressor."),
    "categorical": (_LIST, None, "Columns whose numbers are codes."),
    "bounds": (
        _TEXT,
        None,
        "A target's range: 'positive', or LOW,HIGH with either side empty. For sets: age=0,120,dose=positive.",
    ),
    "event_column": (_TEXT, None, "The column that is 1 where the target was observed, and 0 where it is greater."),
    "upper_column": (_TEXT, None, "The column of the most that a target can be, if it is above the one in --target."),
    "neighbors": (_SWITCH, False, "Let a regressor keep its training rows, in its file too, to predict from."),
    "times": (_LIST, None, "Values of the target, for each of which to give the probability of a greater one."),
    "flow": (_one_of(*FAMILY_NAMES), "spline", "The regressor's family."),
    "max_minutes": (flags.DEFINE_float, 10, "The most time for the whole command. Training is cut short to keep it."),
    "max_megabytes": (flags.DEFINE_float, 1000, "Files that are larger than this together are streamed from the disk."),
    "max_steps": (_whole(1, 10_000_000), None, "The most steps of each fit. Default: by the size of the data."),
    "seed": (_whole(0), 0, "On a CPU one seed gives one result, unless --max_minutes cuts a fit short."),
    "rows_output": (
        _TEXT,
        None,
        "Where to write a score for each row, given its set. A .ply has the odd points in red.",
    ),
    "partial": (_SWITCH, False, "Each set is one side of a surface: keep it, and fill in the rest."),
    "reference": (_TEXT, None, "Ordinary sets that the model did not train on, to score against instead of its own."),
    "keep": (_LIST, None, "Columns to copy into a regressor's results, such as an id."),
    "quantiles": (_LIST, "0.05,0.5,0.95", "The quantiles to predict."),
    "count": (_whole(1, 4_000_000), None, "How many to draw."),
    "size": (_whole(1, 4_000_000), None, "The rows of each set. Default: drawn for a table, else the median."),
    "given": (_TEXT, None, "Own columns that every new set is to have, as NAME=VALUE,NAME=VALUE."),
    "statistic": (_one_of("mean", "likeliest"), "mean", "What fills a gap in a number. A category gets its likeliest."),
    "probabilities": (_SWITCH, False, "Add a column for the probability of each category that could fill a gap."),
    "draws": (_whole(1, 1000), None, "Write this many answers, each drawn at random."),
    "class": (_TEXT, None, "The class to take every set for, with a model that has labels."),
    "held_out": (_TEXT, None, "Further real sets that the maker of the synthetic ones did not see."),
    "rules": (
        flags.DEFINE_multi_string,
        None,
        "A rule, such as 'day <= futime'. Repeat the flag for more.",
    ),
    "drop_rules": (flags.DEFINE_multi_string, None, "A found rule to leave out, or 'all'. Repeat the flag for more."),
    "version": (_whole(1), None, "The version to write. Default: the next."),
}
_READING = "set_column set_table columns label key encoding decimal drop_gaps skip_bad_files"
SET_FITTING = (
    "time_column set_table label set_target skip_bad_files points_per_mesh normalize preset folds max_megabytes "
    "rules drop_rules"
)
REGRESSION_FITTING = "target flow event_column upper_column neighbors"


@dataclasses.dataclass(frozen=True)
class _Usage:
    arguments: str
    about: str
    flags: str


_COMMANDS = {
    "fit": _Usage(
        "DATA...",
        "Fits a model of sets, or with --target a regressor, and reports on held-out data.",
        f"output {_READING} {SET_FITTING} {REGRESSION_FITTING} schema categorical bounds max_minutes max_steps seed",
    ),
    "score": _Usage(
        "MODEL DATA...",
        "Lists sets from the oddest down, with verdicts and p-values; a regressor scores each row's target.",
        f"output rows_output plot reference class {_READING} target keep event_column upper_column",
    ),
    "sample": _Usage(
        "MODEL [TABLE]",
        "Draws --count sets (10); a regressor draws --count targets (1) for each row of TABLE.",
        "output count size given class seed keep key encoding decimal",
    ),
    "complete": _Usage(
        "MODEL DATA...",
        "Draws --count new rows for each set (as many as a usual set has), given the ones in DATA.",
        f"output count partial draws class seed {_READING}",
    ),
    "fill": _Usage(
        "MODEL DATA...",
        "Writes DATA with its gaps filled from the rest of each row and of its set.",
        f"output statistic quantiles probabilities draws class seed {_READING.replace(' drop_gaps', '')}",
    ),
    "forecast": _Usage(
        "MODEL DATA...",
        "Gives each set's next --count rows (1), with quantiles, by a model that has a --time_column.",
        f"output count quantiles probabilities plot class {_READING.replace(' drop_gaps', '')}",
    ),
    "predict": _Usage(
        "MODEL DATA...",
        "Gives a regressor's mean, deviation and quantiles for each row, or each set's class or number.",
        f"output quantiles times keep {_READING}",
    ),
    "rank": _Usage(
        "MODEL QUERY CANDIDATES",
        "Lists the rows of CANDIDATES by how well they fit the rows of QUERY, taken as one set.",
        "output class columns key encoding decimal drop_gaps",
    ),
    "embed": _Usage("MODEL DATA...", "Gives a vector for each set.", f"output class {_READING}"),
    "compare": _Usage(
        "REAL SYNTHETIC",
        "Says how a synthetic table differs from the real one, and writes that as an HTML page to --output.",
        f"output held_out rules drop_rules {_READING.replace(' label', '')} schema categorical seed",
    ),
    "export": _Usage("MODEL", "Adds a version to the TF Serving folder --output.", "output version"),
    "info": _Usage("MODEL", "Says what a model reads, and how its fit went.", ""),
}


def parse(argv: list[str]) -> tuple[str, list[Path], flags.FlagValues]:
    """The subcommand, its files and its flags. Help, or a mistake, ends the process."""
    name = argv[0] if argv and argv[0] != "help" else "--help"
    if name in ("-h", "--help", "--version") or (name in _COMMANDS and {"-h", "--help"} & set(argv)):
        _help().parse_args([name, "--help"])
    if name not in _COMMANDS:
        sys.exit(f"Error: {name!r} is not a command. The commands are {', '.join(_COMMANDS)}.")
    values = _flags_of(name)
    arguments = _COMMANDS[name].arguments
    try:
        values.set_gnu_getopt()
        paths = values(argv)[1:]  # absl also takes --drop_gaps=false and --bounds -5,5, which argparse does not.
    except flags.Error as error:
        _refuse(name, str(error))
    words = arguments.split()
    are_too_few = len(paths) < sum("[" not in word for word in words)
    are_too_many = len(paths) > len(words) and "..." not in words[-1]
    if are_too_few or are_too_many:
        _refuse(name, f"it takes {arguments}, but got {' '.join(paths) or 'nothing'}")
    return name, [Path(path).expanduser() for path in paths], values


def with_flags(message: str) -> str:
    """A message of the library's, with each `argument` spelled as its flag."""
    return re.sub(rf"`({'|'.join(_FLAGS)})(=[\w,-]+)?`", r"--\1\2", message.replace("`y`", "`class`"))


def _flags_of(name: str) -> flags.FlagValues:
    values = flags.FlagValues()
    for flag in dict.fromkeys(_COMMANDS[name].flags.split()):
        define, default, text = _FLAGS[flag]
        if (name, flag) == ("fill", "quantiles"):
            default = None
            text = "Quantiles to add as columns for each number that has gaps, such as 0.05,0.95."
        if (name, flag) == ("compare", "output"):
            text = "Where to write the .html page. Without it, only a summary is printed."
        if (name, flag) == ("forecast", "plot"):
            text = "Where to draw the first four sets with their forecasts: a .png, .pdf or .svg."
        if (name, flag) == ("forecast", "count"):
            text = "How many rows to forecast for each set."
        define(flag, default, help=text, flag_values=values)
    return values


def _refuse(name: str, cause: str) -> NoReturn:
    sys.exit(f"Error: {cause}\nSee 'setflow {name} --help'.")


def _help() -> argparse.ArgumentParser:
    about = "Densities of sets, and predictive distributions, from your own files."
    parser = argparse.ArgumentParser("setflow", description=about, epilog="See 'setflow COMMAND --help'.")
    parser.add_argument("--version", action="version", version=tfp_setflow.__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, each in _COMMANDS.items():
        usage = f"setflow {name} {each.arguments} [options]"
        command = commands.add_parser(name, usage=usage, help=each.about, description=each.about)
        values = _flags_of(name)
        for flag in (values[key] for key in values):
            text = f"{flag.help} Default: {flag.default_unparsed}." if flag.default else flag.help
            command.add_argument(f"--{flag.name}", help=text, action="store_true" if flag.boolean else "store")
    return parser
