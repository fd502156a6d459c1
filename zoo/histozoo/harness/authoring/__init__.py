"""For those who write plugins: a start, and the contract that each kind must meet."""
