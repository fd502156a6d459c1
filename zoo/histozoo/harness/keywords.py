"""The keywords of `run` that `fit` does not take. They stand apart, so that `--help` imports no pandas."""

ONLY_FOR_RUNS = ("fractions", "train_groups", "draws", "baseline", "executor", "dry_run")
