"""Tables that no process holds. A partition is a random part of the rows that fits in memory."""
