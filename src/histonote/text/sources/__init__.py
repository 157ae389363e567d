"""Files of many notes. Each reader yields a `Record`, or an `InputError`, for each row."""
