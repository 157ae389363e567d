"""`run`: every stage in turn, from a hospital's slides and reports to a folder for `review`."""
