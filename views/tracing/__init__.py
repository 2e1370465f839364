"""An engine that reports what each event does to one row. No other engine has any of this code.

trails    which reference rows each row in an event is made from
dataflow  the dataflow that lays those trails, and reports the changes that they lead to
"""
