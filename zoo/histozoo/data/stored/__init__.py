"""Features that were extracted earlier, by CLAM, TRIDENT or `embed`, in place of pixels."""
