"""Reading pathology reports into labels, with the evidence for each.

`report.Report` parses a text once:

1. `tokenize` splits it into words and sentences, and corrects OCR errors with the `lexicon`.
2. `sections` finds the history, the diagnosis and the addenda; `specimens` the lettered parts.
3. `mentions` finds each diagnosis that is named, as the record that `mention` defines. `sentence`
   reads how it is meant, with `context` (negation), `forms`, `origin` and `growth_patterns`.
4. `organs` tells which organ the report is about.

`reading.read_report` then decides the labels (`diagnosis`) for the report and for each specimen,
and reads the `fields` and the `blocks`. `labels` does that for files of reports, and `output`
writes the tables.

An organ's vocabulary is in its scheme, and the general vocabulary in the TOML files here.
"""
