"""How large a program may be. Within these limits compiling is quick and fits Python's stack."""

PROGRAM_CHARACTERS_MAX = 1_000_000
STATEMENTS_MAX = 1_000
STATEMENT_TOKENS_MAX = 50_000
NAME_LENGTH_MAX = 128
COLUMNS_MAX = 1_000
BRANCHES_MAX = 256  # Of one UNION ALL.
JOINS_MAX = 32  # In one SELECT.
SUBQUERIES_MAX = 32  # In the expressions of one SELECT, and so are its different OVERs.
QUERY_DEPTH_MAX = 16  # Subqueries and CTEs that read one another.
GROUPING_SETS_MAX = 64
GROUPING_KEYS_MAX = 32  # Under ROLLUP, CUBE or GROUPING SETS.
HOPS_MAX = 64  # The windows that one record is in.
LAG_MAX = 64
NESTING_MAX = 24  # Parentheses and CASEs inside one another.
EXPRESSION_DEPTH_MAX = 100
# An operation counts once for each time that an alias, IN, BETWEEN, NULLIF or a simple CASE repeats it.
EXPRESSION_SIZE_MAX = 10_000
PROGRAM_SIZE_MAX = 200_000
LOGIC_CHARACTERS_MAX = 100_000  # In one logic().
LOGIC_WIDTH_MAX = 1_000  # Of its column, and of a REPEAT.
FAULTS_MAX = 100
