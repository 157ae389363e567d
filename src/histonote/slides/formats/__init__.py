"""One module for each kind of slide file. Each turns a file into a `Source`."""
