"""The grammar of Logic Text, both classic and current.

Values and conditions share one grammar, since a parenthesis can open either, and so do all five contexts. What may
stand where is judged later, where the message can say why.
"""

import re
from functools import cache

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from postline.views.faults import did_you_mean
from postline.views.logic.passage import Node, Passage
from postline.views.sql.cursor import one_of
from postline.views.sql.limits import LOGIC_CHARACTERS_MAX
from postline.views.sql.source import Refusal, quoted

_GRAMMAR = r"""
block: _statement*
_statement: branch | assignment | verdict | write
branch: "IF"i any "THEN"i block ("ELSE"i block)? "ENDIF"i
assignment: CAST* (COLUMN | COL) EQUAL sum
verdict: (SELECTIF | SKIPIF) "(" any ")" | SELECT | SKIP
write: "WRITE"i "(" (setting ("," setting)*)? ")"
setting: NAME EQUAL (NAME EQUAL)? (NAME | NUMBER | reference | "(" reference ("," STRING)? ")")

?any: all ("OR"i all)*
?all: negation ("AND"i negation)*
?negation: "NOT"i negation -> inverse | comparison
?comparison: sum ((EQUAL | ORDER | CONTAINS | BEGINS_WITH | ENDS_WITH | LIKE | MATCHES) sum)?
?sum: product | sum SIGN product -> arithmetic | product ("&" product)+ -> joining
?product: factor | product SCALING factor -> arithmetic
?factor: SIGN factor -> signed | CAST+ _atom -> cast | _atom | "(" any ")"
_atom: number | string | column | reference | call | word
number: NUMBER
string: STRING
column: COL
word: NAME
call: NAME "(" (sum ("," sum)*)? ")"
reference: PATH ("," factor?)? (";" symbol ("," symbol)*)? "}"
symbol: SYMBOL EQUAL factor

COLUMN: "COLUMN"i
SELECTIF: "SELECTIF"i
SKIPIF: "SKIPIF"i
SELECT: "SELECT"i
SKIP: "SKIP"i
CONTAINS: "CONTAINS"i
BEGINS_WITH: "BEGINS_WITH"i
ENDS_WITH: "ENDS_WITH"i
LIKE: "LIKE"i
MATCHES: "MATCHES"i
EQUAL: "="
ORDER: /<>|<=|>=|<|>/
SIGN: /[-+]/
SCALING: /[*\/]/
CAST.2: /<[a-z]+>/i
COL.2: /COL\.[0-9]+/i
PATH: /\{\s*\w+(\.\w+)?/
SYMBOL: /\$\w+/
NAME: /[a-z]\w*/i
NUMBER: /[0-9]+(\.[0-9]+)?/
STRING: /"[^"\t\r\n]*"/

%ignore /\s+/
%ignore /['\\][^\r\n]*/
"""
_SPELLINGS = {"RPAR": ")", "RBRACE": "}", "LPAR": "(", "EQUAL": "=", "COMMA": ",", "SYMBOL": "$symbol"}
_KEYWORDS = ("IF", "THEN", "ELSE", "ENDIF", "COLUMN", "SELECTIF", "SKIPIF", "SELECT", "SKIP", "WRITE", "AND", "OR")
_CURES = {
    '"': "This text has no closing quote on its line, or holds a tab.",
    "{": "Expected the name of a field after '{'.",
    "!": "Unexpected '!'. Write <> or NOT.",
    **dict.fromkeys("\u201c\u201d\u2018\u2019", "This is a curly quote. Text goes in straight double quotes."),
}


@cache
def _lark() -> Lark:
    return Lark(_GRAMMAR, start="block", parser="lalr", lexer="basic", propagate_positions=True)


def parse(passage: Passage) -> Node:
    if len(passage.text) > LOGIC_CHARACTERS_MAX:
        message = f"This Logic Text has over {LOGIC_CHARACTERS_MAX:,} characters. Keep a long list in a WINDOW."
        raise Refusal(passage.between(0, 1), message)
    try:
        return _lark().parse(passage.text)
    except UnexpectedCharacters as error:
        start = error.pos_in_stream or 0
        message = _CURES.get(error.char, f"Unexpected {error.char!r}.")
        raise Refusal(passage.between(start, start + 1), message) from None
    except UnexpectedToken as error:
        raise _unexpected(passage, error) from None


def words(text: str) -> list[str]:
    """Of text that parses. They are the same whatever its comments, layout and letter case."""
    return [token.value if token.type == "STRING" else "".join(token.upper().split()) for token in _lark().lex(text)]


def _unexpected(passage: Passage, error: UnexpectedToken) -> Refusal:
    found, accepted = error.token, error.accepts
    is_end = found.type == "$END"
    start = len(passage.text) if is_end else found.start_pos or 0
    earlier = list(_lark().lex(passage.text[:start]))
    gap = (earlier[-1].end_pos or 0) if earlier else 0
    mistaken = re.match(r"[ \t]*('[^'\n]*')", passage.text[gap:start])
    if mistaken and "STRING" in accepted:
        span = passage.between(gap + mistaken.start(1), gap + mistaken.end(1))
        return Refusal(span, "A single quote opens a comment. Text goes in double quotes.")
    if is_end:
        return passage.refusal(earlier[-1], f"Expected {_wanted(accepted)} after {_shown(earlier[-1])}.")
    hint = did_you_mean(found, (word for word in _KEYWORDS if word in accepted)) if found.type == "NAME" else ""
    if found.upper() in ("ELSEIF", "ELSIF", "ELIF"):
        hint = " Write ELSE IF, and give each IF its own ENDIF."
    return passage.refusal(found, f"Expected {_wanted(accepted)}, not {_shown(found)}.{hint}")


def _shown(token: Token) -> str:
    return quoted("".join(filter(str.isprintable, token[:40])))


def _wanted(accepted: set[str]) -> str:
    """What would let the text go on, leaving out operators, which can follow any value."""
    if "STRING" in accepted:
        return "a value" if "LPAR" in accepted else "text"
    for closer in ("RPAR", "RBRACE", "THEN", "ENDIF"):
        if closer in accepted:
            return quoted(_SPELLINGS.get(closer, closer))
    if "IF" in accepted:
        return "IF, COLUMN =, COL.n =, SELECTIF, SKIPIF or WRITE"
    signs = tuple(spelling for name, spelling in _SPELLINGS.items() if name in accepted)
    return "a name" if "NAME" in accepted or not signs else one_of(signs)
