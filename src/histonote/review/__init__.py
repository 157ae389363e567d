"""The local web page on which a person checks and corrects labels and headings."""
