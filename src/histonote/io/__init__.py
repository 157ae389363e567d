"""Reading and writing files: text, tables, bags, pages, and models from the hub."""
