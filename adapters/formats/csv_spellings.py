"""Rewrites numbers and dates, as spreadsheets save them, in the one spelling that the conversion takes.

1,234 and 01/02/2026 can each be read in two ways. They are read as the user says, or as other values of the file
show. Failing both, reading stops. A value that fits no pattern is left as it is, for the conversion to refuse.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.formats.blocks import FileError
from postline.adapters.formats.fields import Refusal
from postline.views.events import Code
from postline.views.plan.types import Column, Kind

_NUMBERS, _TIMES = (Kind.INTEGER, Kind.DECIMAL, Kind.DOUBLE), (Kind.DATE, Kind.TIMESTAMP)
_PLAIN_INTEGER, _PLAIN_NUMBER, _PLAIN_TIME = r"^-?\d+$", r"^-?\d+(\.\d+)?$", r"^\d{4}-\d\d-\d\d($|[T ]\d\d:[^Mm]*$)"
_GROUPERS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_SHORTENED = (
    r"^-?\d([.,]\d{1,5})?E\+(1[1-9]|[2-9]\d)$"  # Excel shows twelve digits or more so, and saves what it shows.
)
_POINT = re.compile(rb"\d\.\d")
_NEGATIVE = re.compile(r"[-\N{MINUS SIGN}](.+)|\((.+)\)|(.+)-")
_BY_MARK = {
    name: re.compile(rf"\+?(\d*|[1-9]\d{{0,2}}(?:[{other}{_GROUPERS}]\d{{3}})+)(?:[{mark}](\d+))?([eE][-+]?\d+)?")
    for name, mark, other in (("point", ".", ","), ("comma", ",", "."))
}
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, None)}
_TIME = r"(?:[T ] *(?P<hour>\d\d?)(?P<rest>:\S+?) ?(?P<half>[AaPp][Mm])?)?"
_EITHER_ORDER = re.compile(rf"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/](?P<year>\d{{4}}){_TIME}")
_ONE_ORDER = [
    re.compile(day + _TIME)
    for day in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>\d\d?)[- ](?P<month>[A-Za-z]+)[- ](?P<year>\d{4})",
        r"(?P<month>[A-Za-z]+) (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]

Readings = Mapping[str, str]  # A value's plain spelling, under each convention that can read it.


def _number_readings(text: str) -> Readings:
    sign = ""
    if negative := _NEGATIVE.fullmatch(text):
        sign, text = "-", "".join(negative.groups(""))
    return {
        mark: f"{sign}{''.join(filter(str.isdigit, match[1]))}.{match[2] or ''}".removesuffix(".") + (match[3] or "")
        for mark, pattern in _BY_MARK.items()
        if (match := pattern.fullmatch(text))
    }


def _time_readings(text: str) -> Readings:
    if match := _EITHER_ORDER.fullmatch(text):
        first, second = int(match["first"]), int(match["second"])
        orders = {"dmy": (second, first), "mdy": (first, second)}
        return {order: _iso(match, month, day) for order, (month, day) in orders.items() if month <= 12}
    for pattern in _ONE_ORDER:
        if match := pattern.fullmatch(text):
            month = int(match["month"]) if match["month"].isdigit() else _MONTHS.get(match["month"].lower(), 0)
            return dict.fromkeys(("dmy", "mdy"), _iso(match, month, int(match["day"]))) if month else {}
    return {}


def _iso(match: re.Match[str], month: int, day: int) -> str:
    date = f"{match['year']}-{month:02}-{day:02}"
    if not match["hour"]:
        return date
    hour = int(match["hour"])
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    return f"{date}T{hour:02}{match['rest']}"


class _Convention:
    """One choice that holds for a whole file. The first rows that show it settle it.

    A value shows it by having only one reading, or by being plainly spelled in the `usual` one.
    """

    def __init__(self, read: Callable[[str], Readings], option: str, given: str | None, usual: str | None) -> None:
        self._read, self._option, self._given, self.usual = read, option, given, usual
        self.choice = given

    def respell(self, texts: Mapping[str, int]) -> dict[str, str]:
        """New spellings for these texts, each of which comes with a line that has it."""
        readings = {text: self._read(text) for text in texts}
        shown = Counter(choice for text, each in readings.items() if (choice := self._shown_by(text, each)))
        self.choice = self.choice or max(shown, key=shown.__getitem__, default=None)
        in_doubt = not self._given and (not self.choice or any(choice != self.choice for choice in shown))
        for text, each in readings.items():
            if in_doubt and len(set(each.values())) > 1:
                choices = " or ".join(f"{self._option} {choice} (for {meaning})" for choice, meaning in each.items())
                setting = f"In postline.toml, that is {self._option.lstrip('-').replace('-', '_')}."
                raise FileError(f'"{text}" can be read in two ways. Say which, with {choices}. {setting}', texts[text])
        return {
            text: spelling
            for text, each in readings.items()
            for choice, spelling in each.items()
            if self.choice in (choice, None)
        }

    def _shown_by(self, text: str, readings: Readings) -> str | None:
        if len(readings) == 1:
            return next(iter(readings))
        is_plain = self.usual is not None and readings.get(self.usual) == text
        return self.usual if is_plain and len(set(readings.values())) > 1 else None


class Spellings:
    def __init__(
        self, columns: Sequence[Column], separator: str, decimal_mark: str | None, date_order: str | None
    ) -> None:
        self._columns = columns
        self._kinds = [column.type.kind for column in columns]
        usual_mark = "point" if separator == "," else None  # A locale with decimal commas separates in another way.
        self._mark = _Convention(_number_readings, "--decimal-mark", decimal_mark, usual_mark)
        self._order = _Convention(_time_readings, "--date-order", date_order, None)

    def shortened(self, cells: Mapping[int, pa.Array]) -> dict[int, Refusal]:
        """The rows in which a spreadsheet has cut a long number, or an id that looks like one, down to a few digits."""
        refusals = {}
        for slot, column in enumerate(self._columns):
            could_be_cut = slot in cells and (column.type.is_exact or column.type.kind is Kind.TEXT)
            if could_be_cut and pc.any(pc.match_substring(cells[slot], "E+")).as_py():
                for row in pc.indices_nonzero(pc.match_substring_regex(cells[slot], _SHORTENED)).to_pylist():
                    cure = "format the column as text, or as a number in full, and save it again"
                    reason = f'{column.name}: "{cells[slot][row]}" has lost digits in a spreadsheet: {cure}'
                    refusals[row] = Refusal(Code.BAD_VALUE, reason)
        return refusals

    @property
    def trusts_points(self) -> bool:
        """Whether a value that the conversion takes as it is means what it says."""
        return self._mark.choice == "point"

    @property
    def expects_points(self) -> bool:
        """The same, or would be so if every value were plain."""
        return (self._mark.choice or self._mark.usual) == "point"

    def note_plain(self, cells: Mapping[int, pa.Array]) -> None:
        """These needed no respelling, but they may show the decimal mark."""
        numbers = (column.buffers()[2] for slot, column in cells.items() if self._kind(slot) in _NUMBERS)
        if self._mark.choice is None and any(b"." in bytes(data) and _POINT.search(data) for data in numbers):
            self._mark.choice = "point"

    def could_respell(self, cells: Mapping[int, pa.Array], rows: pa.ChunkedArray) -> bool:
        """Whether a value in these rows has a local spelling."""
        for slot, column in cells.items():
            if (kind := self._kind(slot)) in (*_NUMBERS, *_TIMES):
                read, plain = (_number_readings, _PLAIN_NUMBER) if kind in _NUMBERS else (_time_readings, _PLAIN_TIME)
                texts = {text.strip(" ") for text in column.take(rows).to_pylist()}
                if any(text and not re.match(plain, text) and read(text) for text in texts):
                    return True
        return False

    def _kind(self, slot: int) -> Kind | None:
        return self._kinds[slot] if slot < len(self._kinds) else None

    def respell(self, cells: Mapping[int, pa.Array], lines: pa.Array) -> dict[int, pa.Array]:
        respelled = dict(cells)
        plain_number = _PLAIN_NUMBER if self.trusts_points else _PLAIN_INTEGER
        for convention, kinds, plain in ((self._mark, _NUMBERS, plain_number), (self._order, _TIMES, _PLAIN_TIME)):
            slots = [slot for slot, kind in enumerate(self._kinds) if kind in kinds and slot in cells]
            masks = {slot: pc.invert(pc.match_substring_regex(cells[slot], plain).fill_null(True)) for slot in slots}
            odd = {slot: cells[slot].filter(mask).to_pylist() for slot, mask in masks.items()}
            texts: dict[str, int] = {}
            for slot in slots:
                for text, line in zip(odd[slot], lines.filter(masks[slot]).to_pylist(), strict=True):
                    texts.setdefault(text, line)
            spellings = convention.respell(texts)
            for slot in slots:
                replacements = pa.array([spellings.get(text, text) for text in odd[slot]], pa.string())
                respelled[slot] = pc.replace_with_mask(cells[slot], masks[slot], replacements)
        return respelled
