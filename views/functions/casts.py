"""CAST. Text is spelt as DuckDB spells it, and read as an input's is, except that spare places are rounded."""

from postline.views.functions import numbers, searches, texts, times
from postline.views.functions.characters import offset_of
from postline.views.functions.comparison import micros
from postline.views.functions.exact import Exact, Whole
from postline.views.functions.instants import INSTANT_BYTES, read_instant
from postline.views.functions.scalars import TRUTHS, Flaw, read_keyword, read_number
from postline.views.functions.spelling import SPELLING_BYTES_MAX, spell
from postline.views.functions.step import Computation, Evaluate, Step, strict
from postline.views.plan.expressions import Call, Function
from postline.views.plan.types import BOOLEAN, DATE, DIGITS_MAX, DOUBLE, MICROS_PER_DAY, TEXT, TIMESTAMP, Kind, Type
from postline.views.runtime.datum import Datum, word_bits
from postline.views.staging import TRUE, Bool, Float, Int, Span, Var, give, loop, select, shared, when
from postline.views.staging.libc import FLOAT_TEXT_BYTES, find, read_float, write_float

_BLANKS = b" \t\n\v\f\r"
_SHOWN_MAX = 64  # Characters of a value, in a reason.


def _cast(evaluate: Evaluate, call: Call) -> Datum:
    source = call.arguments[0]
    if numbers.is_numeric(call):
        return numbers.number(evaluate, call)
    if source.type == call.type:
        return evaluate(source)
    return strict(_from_text if source.type == TEXT else _to_text if call.type == TEXT else _recast)(evaluate, call)


def _recast(step: Step, value: Datum) -> Datum:
    """Between kinds of time, from a number to BOOLEAN, and from BOOLEAN to BIGINT."""
    target = step.call.type
    if target == BOOLEAN:
        return Datum.of_bool(numbers.sign(value).number != 0)
    return Datum(target, value.words) if value.type == BOOLEAN else times.time_at(micros(value), target)


def _to_text(step: Step, value: Datum) -> Datum:
    return texts.new_text(step, Int.of(SPELLING_BYTES_MAX), lambda out: _write(out, value.type, value.number))


@shared
def _write(out: Span, kind: Type, word: Int) -> Int:
    value = Datum(kind, (word,))
    if kind == DOUBLE:
        return _write_double(value.canonical().double, out)
    length = Var(spell(value, out))
    if kind.kind is Kind.TIMESTAMP:
        out.set_byte(len("2026-01-31"), ord(" "))
        length.value -= len("Z")
        with when(length.value > len("2026-01-31 09:30:00")):
            length.value = searches.trimmed_end(out.part(0, length.value), Span.constant(b"0"))
    if kind == TIMESTAMP:
        out.write(length.value, Span.constant(b"+00"))
        length.value += len("+00")
    return length.value


def _write_double(value: Float, out: Span) -> Int:
    """In as few digits as read back the same, and with an exponent from 1e+16."""
    size, text = abs(value), out.part(0, FLOAT_TEXT_BYTES)
    has_16_digits = ~(size < Float.of(1e15)) & (size < Float.of(1e16))
    digits = Var(select(size < Float.of(1e-307), Int.of(1), 15 + has_16_digits.as_int()))
    with loop() as trying:
        write_float(value, digits.value, text)
        trying.leave((read_float(text) == value) | (digits.value == 17))
        digits.value += 1
    length = find(text, Span.constant(b"\0"))
    with when(text.matches(0, FLOAT_TEXT_BYTES, any_of=b".e") != 0):
        give(length)
    with when(size < Float.of(1e16)):
        out.write(length, Span.constant(b".0"))
        give(length + len(".0"))
    out.store(length - 15, out.load(length - 16, 128))  # C wrote all 17 digits, and no exponent.
    out.set_byte(length - 16, ord("."))
    out.write(length + 1, Span.constant(b"e+16"))
    return length + len(".e+16")


def _from_text(step: Step, text: Datum) -> Datum:
    data, target, result = text.text.bytes, step.call.type, Span.scratch(16)
    if target == DOUBLE:
        arena = step.site.arena
        taken = arena.scratch_size.value
        flaw = _read_double(data, arena.take_scratch(data.length + 1), result)
        arena.scratch_size.value = taken
    else:
        flaw = _read_exact(data, Int.of(target.scale), result) if target.is_exact else _read(data, target, result)
    value, fits = Datum(target, (result.load(0, word_bits(target)[0]),)), TRUE
    if target.is_exact:
        value, fits = Exact(Whole(result.load(0, 128), 10**DIGITS_MAX), target.scale).as_datum(target)
    with when((flaw != Flaw.NONE) | ~fits, likely=False):
        shown = texts.piece(data, Int.of(0), offset_of(data, Int.of(_SHOWN_MAX)))
        step.fail(TRUE, "cannot read ", shown, f" as {target}")
    return value


def _bare(text: Span) -> Span:
    blanks = Span.constant(_BLANKS)
    text = text.rest(searches.trimmed_start(text, blanks))
    return text.part(0, searches.trimmed_end(text, blanks))


def _flaw_unless(condition: Bool) -> Int:
    return select(condition, Int.of(Flaw.NONE), Int.of(Flaw.SPELLING))


@shared
def _read_exact(text: Span, scale: Int, result: Span) -> Int:
    return read_number(_bare(text), scale, result, True)


@shared
def _read_double(text: Span, copy: Span, result: Span) -> Int:
    copy.write(0, text)
    copy.set_byte(text.length, 0)
    value = read_float(copy)
    result.set(0, value.to_bits())
    return _flaw_unless((_read_exact(text, Int.of(0), Span.scratch(16)) != Flaw.SPELLING) & numbers.is_finite(value))


@shared
def _read(text: Span, target: Type, result: Span) -> Int:
    """A truth or a time. A DATE is the one written, whatever time and offset follow it."""
    result.fill()
    if target == BOOLEAN:
        result.set(0, truth := read_keyword(text, Span.constant(TRUTHS)))
        return _flaw_unless(truth >= 0)
    text, padded = _bare(text), Span.scratch(INSTANT_BYTES)
    padded.fill()
    padded.write(0, text.part(0, text.length.min(INSTANT_BYTES)))
    is_spelt = read_instant(padded, text.length, result) != Flaw.SPELLING
    if target == DATE:
        return _flaw_unless(is_spelt)
    result.set(0, moment := result.get(0) * MICROS_PER_DAY + result.get(1))
    return _flaw_unless(is_spelt & moment.between(times.MICROS_MIN, times.MICROS_MAX))


COMPUTATIONS: dict[Function, Computation] = {Function.CAST: _cast}
