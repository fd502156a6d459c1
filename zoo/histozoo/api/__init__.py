"""What plugins implement and receive. Nothing here imports a heavy library."""
