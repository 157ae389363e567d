"""Classes of tissue that a person teaches by marking examples, and their areas."""
