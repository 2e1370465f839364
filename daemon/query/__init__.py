"""Ad hoc SQL over one commit: the engine answers plain reads of a window, and DuckDB, in a child process, the rest.

In the daemon: `queries` admits and routes, `standpoint` says what is read, `plain_syntax` and `plain_reads` serve
plain reads, and `workers` keeps the children. In a child: `worker` runs a query, which `statement` vets, `needs`
narrows, `records` feeds from `log_prefix`, and `spelling` turns into JSON. `messages` pass between the two.
"""
