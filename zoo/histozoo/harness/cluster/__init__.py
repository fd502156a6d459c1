"""`--executor`: one run as many jobs, over a shared cache and a shared `--out`."""

import os

# Importing submitit would otherwise configure logging, which closes the caller's own log files.
os.environ.setdefault("SUBMITIT_LOG_LEVEL", "NOCONFIG")
