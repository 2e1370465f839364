"""The Logic Text front end: the text of a `logic($$ ... $$)` in, a typed expression out.

    embedding               the call: its options, and what its place in the SELECT lets it do
    passage, parser         text to a tree, whose every part can be traced to the user's file
    statements, writes      what the statements leave in each column, and the records that they write
    choices, columns        the values that IFs choose among, as one expression of one type
    conditions, values      a tree to a typed expression, by the rules of `sql.operations`
    paths, dates, texts     lookups, and what Logic Text does otherwise than SQL

The SQL front end imports this package when it first meets a call, so other programs never load lark.
"""
