"""The SQL front end: text in, a typed plan or every fault out.

    source, statements, parser, modules     text to statements, whose queries and conditions are sqlglot trees
    binder, query_binder, scope             a tree to a typed expression, by the rules in operations and conversions
    from_clause, tables, outputs            the clauses of one SELECT, bound
    rows, parts                             the row that a SELECT has so far, and the LOCAL elements that it needs
    joins, probes, grouping, tops           each clause as steps and parts; selects puts them in order
    selection, writes                       the columns so far, as Logic Text sees them, and its WRITEs
    queries, unions, keys                   SELECTs as one element, with its key
    elements, options, rules, checks        one statement to its share of the plan
    compiler                                the order of all this

A pass that meets a fault records it and goes on with a value of UNKNOWN type, about which nothing more is said.
"""

from postline.views.sql.compiler import compile_program

__all__ = ["compile_program"]
