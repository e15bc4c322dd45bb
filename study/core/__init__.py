"""What every stage shares: frozen values, errors, the metrics and plugins. It imports only the standard library."""
