"""Reports in, labels with evidence out: words, then mentions in context, then a decision."""
