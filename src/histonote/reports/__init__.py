"""Reading pathology reports into labels, with the evidence for each.

A report passes through these modules in order:

1. `tokenize` splits it into words and sentences, and corrects OCR errors, with the `lexicon`.
2. `sections` finds the history, the diagnosis, the addenda and so on.
3. `mentions` finds each diagnosis that is named; `context` says whether it is negated or hedged.
4. `diagnosis` decides which mentions count, and what they say about each label.
5. `labels` does that for files of reports, and writes the tables.

An organ's vocabulary is in its scheme, and the general vocabulary in `english.toml`.
"""
