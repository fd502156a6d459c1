"""Whole slides and their outlines. Coordinates are OpenSlide's: level-0 pixels from the file's corner."""
