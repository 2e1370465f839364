"""A program's outline: its named elements, their edges and their source."""

from pathlib import Path

import pytest

from postline.daemon.configuration import load_program
from postline.daemon.outline import Edge, Passage, outline_of
from postline.views.sql import compile_program
from postline.views.sql.versions import texts_of

EXAMPLES = Path(__file__).parents[2] / "examples"
SQL = """\
CREATE CHECK positive ON Totals (total > 0);  -- Of the check.
-- Of the stream.
CREATE STREAM moves (account TEXT, amount BIGINT); CREATE WINDOW open (account TEXT PRIMARY KEY);
-- Of nothing.

CREATE OUTPUT STREAM journal (account TEXT, amount BIGINT);
INSERT INTO journal SELECT m.account, amount FROM moves m JOIN open o ON o.account = m.account;
CREATE VIEW Totals AS
SELECT SUM(amount) AS total FROM (SELECT account, MAX(amount) AS amount FROM journal GROUP BY account)
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_parts_are_folded_into_their_views_and_each_has_its_own_text(ending):
    outline = outline_of(compile_program({"views.sql": SQL.replace("\n", ending)}))
    edges = [("moves", "journal", "posts"), ("open", "journal", "lookup"), ("journal", "Totals", "feeds")]
    assert outline.edges == [Edge(*each) for each in edges]
    elements = {each.name: each for each in outline.elements}
    lines = {name: [passage.line for passage in each.source] for name, each in elements.items()}
    assert lines == {"moves": [2], "open": [3], "journal": [6, 7], "Totals": [8, 1]}
    text = "-- Of the stream.\nCREATE STREAM moves (account TEXT, amount BIGINT);"
    assert (elements["moves"].source, elements["Totals"].checks) == ([Passage("views.sql", 2, text)], ["positive"])


@pytest.mark.parametrize("example", sorted({path.parent.name for path in EXAMPLES.glob("*/*.sql")}))
def test_each_passage_of_an_example_stands_where_it_says(example):
    program = load_program(EXAMPLES / example)
    outline, texts = outline_of(program), texts_of(program)
    assert {name for edge in outline.edges for name in (edge.source, edge.target)} <= {e.name for e in outline.elements}
    assert all(each.source for each in outline.elements)
    passages = [passage for each in outline.elements for passage in each.source]
    for passage in passages:
        assert passage.text in "\n".join(texts[passage.file].split("\n")[passage.line - 1 :])
    assert {each.file for each in passages} == texts.keys()


def test_a_modules_elements_have_its_text():
    module = "CREATE STREAM given (n BIGINT);\nCREATE VIEW total AS SELECT SUM(n) AS n FROM given;"
    sql = "CREATE STREAM moves (n BIGINT); LOAD MODULE adding AS first IN (given = moves);"
    outline = outline_of(compile_program({"views.sql": sql}, {"modules/adding.sql": module}))
    assert outline.elements[-1].source == [Passage("modules/adding.sql", 2, module.split("\n")[1])]
    assert (outline.edges[0].source, outline.edges[-1].target) == ("moves", outline.elements[-1].name)
