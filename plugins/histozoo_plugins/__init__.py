"""The built-in plugins. They register through entry points and use public names only."""
