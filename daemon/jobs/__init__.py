"""Jobs: trees of steps that a schedule, a file or an operator starts, and that resume after a crash.

`settings` declares a job, and `checking` finds its faults. The `controller` has a `keeper` for each job, which holds
its runs and its triggers (`schedule`, `inbox`). A `runner` takes one run through its steps: each waits for its
`conditions`, and then does one of the `actions`. They reach the books only through a `ledger`, and keep their own
state only in a `store`.
"""
