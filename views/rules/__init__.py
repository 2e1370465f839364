"""Python rules. A program's own files import these names; the other modules are the front end, and run exits.

module, library                  the files as syntax trees, which are never executed to compile them
values, flow                     what a name can stand for, and the statements so far
arithmetic, builtins             each operation as Python computes it, in the plan's expressions
parameters                       the windows and streams that a rule names
expressions, calls, loops,
statements                       the walk over a function, with its helpers inlined
planning                         a rule as a procedure, and a function as a call from SQL
exits, exit_records,
exit_windows, importing          any Python, called from the pass
"""

from postline.views.rules.interface import Reject, Row, Stream, Window, rule

__all__ = ["Reject", "Row", "Stream", "Window", "rule"]
