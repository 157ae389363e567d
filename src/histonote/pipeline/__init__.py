"""Jobs that join several stages."""
