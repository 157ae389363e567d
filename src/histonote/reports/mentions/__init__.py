"""The findings that a report names, each with the context that decides how it is read.

`outline` finds the sections, `finder` walks through them, and `sentence` reads one sentence with
the help of the other modules.
"""
