"""Holds what a step says against the program, and against the values that it will have."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath

import pyarrow as pa

from postline.adapters.contract import SettingsError
from postline.adapters.files.settings import SPELLING, Input
from postline.adapters.formats.fields import slot_names
from postline.adapters.formats.writers import WRITERS
from postline.adapters.settings import input_of, output_of, parse, within
from postline.daemon.jobs import sql
from postline.daemon.jobs.command_log import matches
from postline.daemon.jobs.settings import Step, StepTable, Wait
from postline.daemon.jobs.values import FILE, names_in, with_texts
from postline.daemon.query.limits import QueryError
from postline.daemon.sizes import bytes_of
from postline.views.faults import did_you_mean
from postline.views.plan.program import Program
from postline.views.plan.types import Kind

_SHELLS = re.compile(r"(a|ba|da|k|z|c|tc|fi)?sh|su|python[0-9.]*|perl|ruby|node|psql|mysql")
_CODE_FOLLOWS = re.compile(r"-[a-zA-Z]*[ce]|--command|--eval|--execute")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class StepChecks:
    def __init__(self, program: Program, sources: Sequence[str], folder: Path) -> None:
        self._program, self._sources, self._folder = program, sources, folder
        self._seen: Collection[str] = ()
        self._declared: Collection[str] = ()

    def check(self, step: Step, declared: Collection[str]) -> None:
        """Raises SettingsError. `declared` are all the values of its job."""
        self._seen, self._declared, table = step.sees, declared, step.table
        with within("wait"):
            self._wait(table.wait)
        match step.kind:
            case "load":
                self._load(table)
            case "post":
                self._post(table)
            case "export":
                self._export(table)
            case "run":
                self._command(table)
            case "check":
                self._condition("check", table.check)
            case "query":
                columns = [name.lower() for name in self._query("query", table.query)]
                for name in (name for name in table.gives if name not in columns):
                    raise SettingsError(f"The query has no column {name}.{did_you_mean(name, columns)}", "gives")

    def _wait(self, wait: Wait) -> None:
        self._template("file", wait.file or "")
        self._template("disk", wait.disk)
        if wait.free_disk is not None and not bytes_of(wait.free_disk):
            raise SettingsError('Give a size, such as "500M" or "20G".', "free_disk")
        if wait.free_disk is None and wait.disk != ".":
            raise SettingsError("This goes with free_disk.", "disk")
        if wait.source is not None and wait.source not in self._sources:
            hint = did_you_mean(wait.source, self._sources)
            raise SettingsError(f"There is no adapter {wait.source} with inputs.{hint}", "source")
        if wait.file == "":
            raise SettingsError("This is empty.", "file")
        if wait.sql is not None:
            self._condition("sql", wait.sql)

    def _load(self, table: StepTable) -> None:
        self._template("load", table.load)
        with _about("into"):
            element = input_of(self._program, table.into)
        with within("reading"):
            for key in (key for key in table.reading if key not in SPELLING):
                hint = did_you_mean(key, SPELLING) or f" The settings here are {', '.join(SPELLING)}."
                raise SettingsError(f"There is no setting {key}.{hint}", key)
            (reading := parse(table.reading, Input, self._folder)).check_spelling(element, ())
        if not names_in(table.load) and not reading.format_for(table.load):
            raise SettingsError("Its name does not tell its format. Set reading.format.", "load")

    def _post(self, table: StepTable) -> None:
        with _about("post"):
            element = input_of(self._program, table.post)
        columns = slot_names(element)
        for name in (name for name in table.record if name.lower() not in map(str.lower, columns)):
            raise SettingsError(f"{element.name} has no column {name}.{did_you_mean(name, columns)}", "record", name)

        def check(value: object) -> None:
            if isinstance(value, float):
                raise SettingsError("TOML would round this number. Put it in quotes.", "record")
            self._template("record", str(value))

        with_texts(table.record, check)

    def _export(self, table: StepTable) -> None:
        with _about("export"):
            view = output_of(self._program, table.export)
        self._template("to", table.to)
        if PurePath(table.to).suffix[1:] not in WRITERS:
            raise SettingsError(f"Its name must end in {', '.join(f'.{each}' for each in WRITERS)}.", "to")
        if not table.to.endswith(".parquet") and any(each.type.kind is Kind.LIST for each in view.visible_columns):
            raise SettingsError(f"{view.name} has a list, which only a .parquet file can hold.", "to")
        if table.where or not view.is_window:
            self._query("where" if table.where else "export", sql.selection(view, table.where))

    def _command(self, table: StepTable) -> None:
        if isinstance(table.run, str):
            self._no_template("run", table.run, 'In a line for the shell, write "${0}"')
        else:
            self._words(table.run)
        for word in table.via:
            self._no_template("via", word, "A prefix cannot take {0}")
        for name, text in table.env.items():
            if not _VARIABLE.fullmatch(name):
                raise SettingsError("This cannot name a variable.", "env", name)
            with within("env"):
                self._template(name, text)
        for key, patterns in ("error_patterns", table.error_patterns), ("ignore_patterns", table.ignore_patterns):
            for pattern in patterns:
                try:
                    matches(pa.array([""]), [pattern])
                except pa.ArrowInvalid as error:
                    raise SettingsError(f"{pattern} is not a pattern for RE2. {error}.", key) from None

    def _words(self, words: Sequence[str]) -> None:
        """The programs that are known to read a word as code get no value in it."""
        self._no_template("run", words[0], "The program to run cannot be {0}")
        interpreter = ""
        for before, word in zip(["", *words], words, strict=False):
            if interpreter == "ssh":
                self._no_template("run", word, "ssh would hand {0} to a shell. Put ssh and its host in via")
            elif interpreter and _CODE_FOLLOWS.fullmatch(before):
                self._no_template("run", word, f"{interpreter} would run {{0}} as code. Read it from the environment")
            elif _SHELLS.fullmatch(name := PurePath(word).name) or (name == "ssh" and before != "-e"):
                interpreter = name
            self._template("run", word)

    def _condition(self, key: str, text: str) -> None:
        if next(iter(self._query(key, text).values())) != "BOOLEAN":
            raise SettingsError("Its first column must be true or false, as in SELECT SUM(balance) = 0 FROM …", key)

    def _query(self, key: str, text: str) -> dict[str, str]:
        self._no_template(key, text, "In SQL, write ${0}, with no quotes")
        try:
            for name in sql.parameters_in(text):
                self._value(key, name, "")
            return sql.column_types(text, self._program)
        except QueryError as error:
            raise SettingsError(str(error), key) from None

    def _template(self, key: str, text: str) -> None:
        _no_nul(key, text)
        for name in names_in(text):
            self._value(key, name, f" For the braces themselves, write {{{{{name}}}}}.")

    def _no_template(self, key: str, text: str, cure: str) -> None:
        _no_nul(key, text)
        for name in names_in(text.replace("${", "")):
            if name in self._declared:
                raise SettingsError(f"No value is put into this text. {cure.format(name)}.", key)

    def _value(self, key: str, name: str, hint: str) -> None:
        if name not in self._declared:
            hint = " Only a job with `on_file` has it." if name == FILE else hint
            raise SettingsError(f"There is no value {name}.{did_you_mean(name, self._declared) or hint}", key)
        if name not in self._seen:
            raise SettingsError(f"This step must be after the one that gives {name}.", key)


def _no_nul(key: str, text: str) -> None:
    if "\0" in text:
        raise SettingsError("This may hold no NUL character.", key)


@contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise SettingsError(str(error), key) from None
