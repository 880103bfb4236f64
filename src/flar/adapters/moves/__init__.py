"""Takes the stores of a moved project along."""
