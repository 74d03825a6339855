"""What every other part needs: errors, provenance, and the names of stored variables."""
