"""Turns the tree of a value into a typed expression."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from postline.views.logic import dates, texts
from postline.views.logic.dates import Dated, Value
from postline.views.logic.passage import Node, Passage, nodes, tokens
from postline.views.logic.paths import Paths, witness
from postline.views.logic.texts import Fill
from postline.views.plan.expressions import ColumnRef, Expression, Function, Literal
from postline.views.plan.types import BIGINT, DATE, TEXT, Column, Kind
from postline.views.sql import operations, times
from postline.views.sql.binder import Binder
from postline.views.sql.conversions import is_faulty, is_time
from postline.views.sql.limits import EXPRESSION_DEPTH_MAX
from postline.views.sql.literals import Mistyped, integer, number
from postline.views.sql.query_binder import Previous, QueryBinder
from postline.views.sql.scope import Member
from postline.views.sql.sizes import TOO_DEEP
from postline.views.sql.source import Abandoned, Name, Refusal
from postline.views.sql.texts import join

_ARITHMETIC = {"+": Function.ADD, "-": Function.SUBTRACT, "*": Function.MULTIPLY, "/": Function.DIVIDE}
_BYTE_CASTS = ("<ALPHA>", "<ZONED>", "<PACKED>", "<SPACKED>", "<BINARY>", "<SBINARY>", "<BCD>", "<EDITED>", "<MASKED>")
NOT_A_VALUE = "A condition is not a value. Test it with IF, and assign in each branch."


@dataclass(frozen=True)
class Calendar:
    """The dates that the call gives. The run date is otherwise the logged one, and the fiscal date the run date."""

    run_date: Expression | None
    fiscal_date: Expression | None


class Values:
    def __init__(
        self,
        binder: Binder,
        passage: Passage,
        calendar: Calendar,
        read_column: Callable[[Node], Expression],
        call: Callable[["Values", Node], Value | Fill],
    ) -> None:
        self.binder, self.passage, self.calendar = binder, passage, calendar
        self._read_column, self._call = read_column, call
        self._witnesses: list[Expression] = []

    @contextmanager
    def at(self, node: Node) -> Iterator[str]:
        """One level deeper. Gives the node's spelling, and puts a fault of type there."""
        span = self.passage.span(node)
        if self.binder.depth == EXPRESSION_DEPTH_MAX:
            raise Refusal(span, TOO_DEEP)
        self.binder.depth += 1
        try:
            yield str(span)
        except Mistyped as error:
            raise Refusal(span, str(error)) from None
        finally:
            self.binder.depth -= 1

    def take_found(self) -> list[Expression]:
        """For each lookup that was read since this was last asked, whether it found a row."""
        witnesses, self._witnesses = dict.fromkeys(self._witnesses), []
        return [operations.inverse(operations.is_null(each)) for each in witnesses]

    def operand(self, node: Node) -> Value | Fill:
        """Of an assignment or a comparison."""
        with self.at(node) as sql:
            value = self._build(node, sql)
        if isinstance(value, Dated):
            return replace(value, day=self.binder.bounded(value.day, self.passage.span(node)))
        if isinstance(value, Fill):
            return value
        if is_faulty(value):
            raise Abandoned
        if value.type.kind is Kind.LIST:
            raise self.passage.refusal(node, "Logic Text cannot read a list. UNNEST it.")
        return self.binder.bounded(value, self.passage.span(node))

    def value(self, node: Node) -> Value:
        if isinstance(value := self.operand(node), Fill):
            raise self.passage.refusal(node, "ALL stands alone, after = or on one side of a comparison. Use REPEAT.")
        return value

    def _build(self, node: Node, sql: str) -> Value | Fill:
        words, parts = tokens(node), nodes(node)
        match node.data:
            case "number":
                return number(words[0])
            case "string":
                if words[0][1:3].upper() == "\\X":
                    raise Mistyped("A hexadecimal string names a mainframe's bytes. Write the characters themselves.")
                return Literal(words[0][1:-1], TEXT)
            case "column":
                return self._read_column(node)
            case "reference":
                return self._reference(node)
            case "call":
                return self._call(self, node)
            case "cast":
                value = self.value(parts[0])
                for word in reversed(words):
                    value = self._cast(word.upper(), value, sql)
                return value
            case "signed":
                operations.require_number(value := dates.plain(self.value(parts[0]), sql))
                return operations.negate(value, sql) if words[0] == "-" else value
            case "arithmetic":
                left, right = dates.plain(self.value(parts[0]), sql), dates.plain(self.value(parts[1]), sql)
                if TEXT in (left.type, right.type):
                    raise Mistyped("Arithmetic needs numbers, not TEXT. <ZONED> reads a field's digits; & joins text.")
                if words[0] in "+-" and (is_time(left.type) or is_time(right.type)):
                    return times.add_or_subtract(_ARITHMETIC[words[0]], left, right, sql)
                return operations.arithmetic(_ARITHMETIC[words[0]], left, right, sql)
            case "joining":
                return join([texts.spelt(self.value(part), sql) for part in parts], sql)
            case "word":
                raise Mistyped(f'A field goes in braces, and text in quotes: {{{sql}}} or "{sql}".')
        raise Mistyped(NOT_A_VALUE)

    def _cast(self, word: str, value: Value, sql: str) -> Value:
        if word == "<NODTF>":
            return day.digits(sql) if (day := dates.dated(value)) else value
        if not isinstance(value, Dated) and value.type == TEXT and word in ("<ALPHA>", "<ZONED>"):
            return value if word == "<ALPHA>" else texts.as_number(value, sql)
        raise Mistyped(refused_cast(word))

    def field(self, name: Name) -> Expression:
        return self.binder.mention(self.binder.scope.members[0].resolve(name), name.span)

    def _reference(self, node: Node) -> Expression:
        *paths, name = self.passage.names(node)
        if not paths:
            if nodes(node):
                raise Mistyped("A date or a symbol follows a looked-up field, as in {path.field, date}.")
            return self.field(name)
        declared = self.binder.scope.member(paths[0])
        path = self._follow(declared, node)
        column = path.resolve(name)
        self._note(path, declared, column, node)
        return self.binder.mention(column, self.passage.span(node))

    def is_found(self, node: Node) -> Expression:
        if node.data != "reference" or len(names := self.passage.names(node)) > 1:
            raise self.passage.refusal(node, "This needs a path with no field, such as {customers}.")
        declared = self.binder.scope.member(names[0])
        path = self._follow(declared, node)
        self.take_found()  # Those of its date and its symbols.
        self._note(path, declared, None, node)
        return next(iter(self.take_found()), operations.TRUE)

    def _note(self, path: Member, declared: Member, read: ColumnRef | None, node: Node) -> None:
        is_source, span = path is self.binder.scope.members[0], self.passage.span(node)
        if not is_source and (column := witness(path, declared, read, span)) and path.element:
            spelling = f"{path.alias}.{path.element.columns[column.index - path.offset].name}"
            self._witnesses.append(self.binder.mention(column, span, spelling))

    def _follow(self, path: Member, node: Node) -> Member:
        date: Value | None = None
        symbols: dict[str, tuple[Name, Value]] = {}
        for part in nodes(node):
            if part.data == "symbol":
                name = Name(tokens(part)[0][1:], self.passage.span(tokens(part)[0]))
                if name.folded in symbols:
                    raise Refusal(name.span, f"${name} is given twice. Keep one.")
                symbols[name.folded] = name, self.value(nodes(part)[0])
            elif part.data == "word":
                date = self.field(Name(str(tokens(part)[0]), self.passage.span(part)))
            else:
                date = self.value(part)
        return Paths(self.binder, self.passage.span(node), date, dict(symbols.values())).follow(path)

    def prior(self, value: Expression, node: Node, sql: str) -> Expression:
        """On the first record it is the value itself."""
        binder, source = self.binder, self.binder.scope.members[0].element
        if not isinstance(binder, QueryBinder) or not source or source.is_window:
            raise Mistyped("PRIOR reads the record before, and so needs a SELECT whose FROM starts with a stream.")
        results = Column("", value.type), Column("", BIGINT, nullable=False)
        earlier, count = binder.defer(Previous(value), results, self.passage.span(node))
        if not value.nullable:
            return operations.coalesce((earlier, value), sql)
        return operations.case([(operations.compare(Function.GREATER, count, integer(1), sql), earlier)], value, sql)

    def today(self, node: Node, *, is_fiscal: bool = False) -> Expression:
        if given := (self.calendar.fiscal_date if is_fiscal else None) or self.calendar.run_date:
            return given
        self.binder.scope.numbering.run_date = span = self.passage.span(node)
        return operations.call(Function.RUN_DATE, (integer(0),), DATE, str(span))


def refused_cast(word: str) -> str:
    if word not in (*_BYTE_CASTS, "<NODTF>"):
        return f"{word[:40]} is not a cast."
    return f"{word} reinterprets a mainframe's bytes, which a typed column does not have. Use CAST, in SQL."
