"""Which of a report's mentions count, and what they say about each label."""
