"""The networks of Batchkala et al. and their training (sections 2.2 to 2.4 and 4)."""
