"""Modules: files of views that a program loads any number of times, each time as an instance with a name of its own.

grammar      LOAD MODULE and DECLARE PARAMETER
parameters   a literal, checked against its declared type and spelled afresh
instance     a module's text with its parameters' values in place, and the names that it can see
loading      each load to the statements of its instance, which are then compiled like any others
bindings     a module's input to the loader's element that it stands for
"""
