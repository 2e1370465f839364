"""What a program will do, worked out from its plan without running it.

elements   each element's kind, key, sources and indexes
growth     what is kept without bound, and what would bound it
refusals   where an event can park or be rejected
listing    the plan itself, step by step
"""
