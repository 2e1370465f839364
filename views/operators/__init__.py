"""The plan, as staged code: each file reads like an interpreter for one part of it."""
