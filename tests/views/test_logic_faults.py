"""What Logic Text refuses, and where it says so. In each program, » stands before the first character at fault."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from postline.views.faults import ProgramError
from postline.views.logic.functions import called
from postline.views.logic.parser import parse
from postline.views.logic.passage import Passage
from postline.views.sql import compile_program
from postline.views.sql.source import Refusal, Source

CORPUS = Path(__file__).parents[3] / "shared/data/genevaers/logic_text_corpus.jsonl"
DECLARATIONS = """CREATE STREAM s (name TEXT, qty BIGINT, amt DECIMAL(9, 2), day DATE);
CREATE WINDOW w (name TEXT PRIMARY KEY, tier TEXT);
CREATE OUTPUT STREAM out (qty BIGINT);
"""


def column(text, options=""):
    return f"SELECT qty, logic($$ {text} $${options}) AS c FROM s LEFT JOIN w ON w.name = s.name"


def where(text):
    return f"SELECT qty FROM s WHERE logic($$\n  {text}\n$$)"


def output(text, columns="qty"):
    return f"SELECT {columns} FROM s QUALIFY logic($tag$ {text} $tag$)"


def compiled(query):
    return compile_program({"views.sql": f"{DECLARATIONS}CREATE VIEW v AS {query}"})


FAULTS = [
    (where("SELECTIF({NAME} = »'OAK')"), "A single quote opens a comment"),
    (where("SELECTIF(({qty} = 1»)"), "Expected ')'"),
    (where("IF {qty} = 1 »SELECT ENDIF"), "Expected THEN"),
    (where("IF {qty} = 1 THEN »SELECT"), "Expected ENDIF"),
    (where("IF {qty} = 1 THEN SELECT ELSE »SKIP ENDIF"), "not both"),
    (where("»SELECT"), "only inside an IF"),
    (where("SELECTIF({qty} = 1) »SELECTIF({qty} = 2)"), "A filter is one"),
    (where("SELECTIF(»{qty})"), "A value is not a condition"),
    (where("SELECTIF(1 < {qty} »< 3)"), "Expected ')'"),
    (where('SELECTIF({name} = »"OAK)'), "no closing quote"),
    (where("SELECTIF({name} = »\u201cOAK\u201d)"), "curly quote"),
    (where("SELECTIF({»nmae} = 1)"), "Did you mean name?"),
    (where('SELECTIF(»{qty} = "1")'), "text constant"),
    (where("SELECTIF(»{name} = 1)"), "numeric constant"),
    (where("SELECTIF(»{day} > Q1())"), "only with = or <>"),
    (where('SELECTIF(»RUNYEAR() = DATE("01", MM))'), "derived from the other"),
    (where('SELECTIF(»{day} = "20230229")'), "not a date"),
    (where("»COLUMN = 1"), "only in a column's logic"),
    (where("»WRITE(SOURCE=DATA)"), "A filter can only WRITE(SOURCE=INPUT"),
    (column("COLUMN = (»{qty} = 1)"), "A condition is not a value"),
    (column("COLUMN = »{name} + 1"), "<ZONED>"),
    (column("COLUMN = »<PACKED>{name}"), "<PACKED> reinterprets"),
    (column("»<ALPHA>COLUMN = {qty}"), "<ALPHA> reinterprets"),
    (column('COLUMN = »"\\x00FF"'), "hexadecimal"),
    (column("COLUMN = »RUNDAT()"), "Did you mean RUNDAY?"),
    (column("COLUMN = »SUBSTR({name}, 1)"), "Write SUBSTR(text, start, length)"),
    (column("COLUMN = LEFT({name}, »0)"), "from 1 to"),
    (column('COLUMN = REPEAT("ab", »501)'), "from 0 to 500"),
    (column('COLUMN = »ALL("-")'), "width := 8"),
    (column('COLUMN = »"long"', ", width := 3"), "width is 3"),
    (column("COLUMN = 1", ", »widht := 3"), "Did you mean width?"),
    (column('IF {qty} = 1 THEN COLUMN = 1 ELSE COLUMN = »"a" ENDIF'), "do not mix"),
    (column("COLUMN = »COL.3"), "This is column 2"),
    (column("»COL.0 = 1"), "count from 1"),
    (column("COLUMN = »COL.2"), "no value yet"),
    (column("COLUMN = {»x.tier}"), "Nothing is read as x"),
    (column("COLUMN = {w.»tire}"), "Did you mean tier?"),
    (column("COLUMN = »{w.tier, {day}}"), "ASOF LEFT JOIN"),
    (column('COLUMN = {w.tier; »$tier = "A"}'), "no symbol $tier"),
    (output("WRITE(»USEREXIT={x})"), "USEREXIT passes"),
    (output("WRITE(DEST=FILE={lf.»otu})"), "named otu"),
    (output("WRITE(DEST=FILE={»w})"), "is a window"),
    (output("»WRITE(DEST=FILE={out})", "amt"), "ROUND(COL.1, 0)"),
    (output("»WRITE(DEST=FILE={out})", "qty, amt"), "has 2 columns"),
    (output("»WRITE(SOURCE=INPUT)"), "The source has 4 columns"),
    (output("»WRITE()", "SUM(qty)"), "second view"),
    (output("WRITE(SOURCE=INPUT, DEST=FILE={»s})"), "feed itself"),
    ("SELECT * FROM (SELECT qty FROM s QUALIFY logic($$ »WRITE() $$))", "one SELECT"),
    ("SELECT qty FROM s WHERE EXISTS (SELECT 1 FROM s t WHERE logic($$ »WRITE() $$))", "one SELECT"),
    ("SELECT COUNT(*) FILTER (WHERE logic($$ »WRITE() $$)) AS n FROM s", "whole column"),
    ("SELECT qty, SUM(logic($$ »COL.1 = 1 COLUMN = 2 $$)) AS c FROM s GROUP BY qty", "whole column"),
    ("SELECT qty, logic($$ COLUMN = {»amt} $$) AS c FROM s GROUP BY qty", "neither in GROUP BY"),
    ("SELECT qty, logic($$ COLUMN = »RUNDAY() $$) AS c FROM s GROUP BY qty", "run date"),
    ("SELECT name FROM w WHERE logic($$ SELECTIF({tier} = »RUNDAY()) $$)", "run date"),
    ("SELECT qty, logic($$ COLUMN = »PRIOR({qty}) $$) AS c FROM s GROUP BY qty", "A group has no PRIOR"),
    ("SELECT logic($$ COLUMN = »PRIOR({tier}) $$) AS c FROM w", "starts with a stream"),
    ("SELECT logic(»'COLUMN = 1') AS c FROM s", "dollar quotes"),
]
PAST_A_LIMIT = [
    (column(" " * 100_000), "100,000 characters"),
    (column("IF 1=1 THEN " * 2_000 + "COLUMN = 1" + " ENDIF" * 2_000), "nested over 24"),
    (column("COLUMN = 1" + "+{qty}" * 2_000), "100 operations deep"),
    (where("SELECTIF(" + "NOT " * 2_000 + "1=1)"), "100 operations deep"),
    (column("COLUMN = 1 " + "COL.1 = COL.1 + COL.1 " * 60), "values and operations"),
    (output("WRITE() " * 256), "256 WRITEs"),
]


@pytest.mark.parametrize(("query", "words"), FAULTS)
def test_a_fault_is_located(query, words):
    with pytest.raises(ProgramError) as raised:
        compiled(query.replace("»", ""))
    [fault] = raised.value.faults
    lines = f"{DECLARATIONS}CREATE VIEW v AS {query}".partition("»")[0].split("\n")
    assert (fault.line, fault.column) == (len(lines), len(lines[-1]) + 1)
    assert words in fault.message


@pytest.mark.parametrize(("query", "words"), PAST_A_LIMIT, ids=range(len(PAST_A_LIMIT)))
def test_text_past_a_limit_is_refused(query, words):
    with pytest.raises(ProgramError, match=words):
        compiled(query)


def test_long_chains_are_within_the_limits():
    compiled(column("".join(f"IF {{qty}} = {n} THEN COLUMN = {n} ELSE " for n in range(300)) + "ENDIF " * 300))
    compiled(column("IF {qty} > 1 THEN IF {amt} > 2 THEN COLUMN = {qty} * 2 ENDIF ENDIF " * 200))


def test_each_faulty_statement_is_reported():
    with pytest.raises(ProgramError) as raised:
        compiled(column("COLUMN = {a}\nIF {qty} = 1 THEN COLUMN = {b} ENDIF"))
    assert [fault.line for fault in raised.value.faults] == [4, 5]


def test_comments_and_layout_leave_the_fingerprint_alone():
    texts = ('COLUMN = {name} & "a"', 'column={ NAME}\n\' why\n&"a"', 'COLUMN = {name} & "A"')
    plain, commented, changed = (compiled(column(text)).fingerprint for text in texts)
    assert plain == commented != changed


def test_a_program_without_logic_text_does_not_load_lark():
    script = f"import sys, postline.views.sql as s; s.compile_program({{'a': {DECLARATIONS!r}}}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "sqlglot" in modules
    assert "lark" not in modules


def parses(text):
    file = Source("corpus", "")
    file.text = text
    try:
        for call in parse(Passage(file, 0, len(text))).find_data("call"):
            called(call)
    except Refusal:
        return False
    return True


@pytest.mark.skipif(not CORPUS.exists(), reason="the GenevaERS corpus is not part of the project")
def test_the_parser_accepts_the_valid_texts_of_genevaers():
    rows = map(json.loads, CORPUS.read_text().splitlines())
    texts = [row["text"] for row in rows if row["expect"] == "valid"]
    refused = [text for text in texts if not parses(text)]
    assert len(refused) <= len(texts) // 100, refused
    assert len(texts) > 2_000
