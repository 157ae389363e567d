"""medspaCy's sectionizer as a command like `histonote sections --format jsonl`, for comparison.

It runs in an environment of its own: pip install "numpy<2" medspacy. Only the sectionizer is
loaded, with its default rules. Its titles include their colon, which is taken off here.
"""

import json
import sys

import medspacy


def headings(doc):
    for section in doc._.sections:
        title = doc[section.title_start : section.title_end]
        if words := title.text.strip(" \t\r\n:"):
            start = title.start_char + title.text.index(words)
            level = 2 if section.parent else 1
            yield {"start": start, "end": start + len(words), "level": level}


if __name__ == "__main__":
    nlp = medspacy.load(medspacy_enable=["medspacy_tokenizer", "medspacy_sectionizer"])
    with open(sys.argv[1], encoding="utf-8") as file:  # noqa: PTH123
        notes = ((row["text"], row["id"]) for row in map(json.loads, file))
        for doc, name in nlp.pipe(notes, as_tuples=True):
            print(json.dumps({"id": name, "headings": list(headings(doc))}))
