"""One slide's tile scores as a table, as QuPath objects and as a picture."""
