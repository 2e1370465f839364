"""Ad hoc SQL over one commit: the engine answers plain reads of a window, and DuckDB, in a child process, the rest.

In the daemon, `queries` admits and routes, `standpoint` says what is read, `plain_syntax` and `plain_reads` serve
plain reads, and `workers` keeps the children. In a child, `worker` runs each query in a `database`: `statement` vets
it, `needs` narrows it, `records` feeds it from a `log_prefix`, and `spelling` writes its rows as JSON.
"""
