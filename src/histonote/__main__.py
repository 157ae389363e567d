"""`python -m histonote`."""

from histonote.cli import main

main()
