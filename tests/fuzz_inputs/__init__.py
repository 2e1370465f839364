"""Mangles sound inputs, and feeds them to each reader that we wrote. It must take each one or refuse it in words.

`python -m tests.fuzz_inputs [FIRST:STOP] [TARGET...]` runs those seeds. A target and a seed always give the same input.
"""
