"""The two intermediate forms, a tensor graph and a loop program, and the expressions that they share."""
