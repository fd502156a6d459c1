"""Every reported score comes from here."""
