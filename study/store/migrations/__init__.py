"""What the stores of earlier releases hold, as this release would have stored it. No file is converted."""
