"""`titles`: a corpus's candidate headings, counted for a person to curate (section III)."""
