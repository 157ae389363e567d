"""Files of notes. Each reader yields a `Record`, or an `InputError`, for each note."""
