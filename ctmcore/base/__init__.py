"""What every other part needs: errors, limits, random streams, threads and saving."""
