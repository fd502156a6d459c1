"""The built-in suites. They register through entry points and use public names only."""
