"""The SQL front end: text in, a typed plan or every fault out.

    source, statements, parser        text to statements, whose queries and conditions are sqlglot trees
    binder, scope                     a tree to a typed expression, by the rules in operations and conversions
    selects, lookups, grouping        one SELECT to steps and groups
    elements, options, rules, checks  one statement to its part of the plan
    modules                           each LOAD MODULE to more statements
    compiler                          the order of all this

A pass that meets a fault records it and goes on with a value of UNKNOWN type, about which nothing more is said.
"""

from postline.views.sql.compiler import compile_program

__all__ = ["compile_program"]
