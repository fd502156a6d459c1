"""Plan a grid of recipes, run it and time it."""
