"""Result files, and the leaderboards built from them."""
