"""Sections in, labels with evidence out.

`labelling` handles the files. `reading` takes one report through three stages, each of which
imports only from those before it:

1. `wording`: the text as mended words, and its sentences as tokens.
2. `mentions`: each finding that is named, with its section, specimen, cue and percentage.
3. `claims`: which mentions count, and what they say about each label.

Words are data: an organ's are in its scheme, and the rest in `english.toml`.
"""
