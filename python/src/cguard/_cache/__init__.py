"""What the client does with the server's decisions: reads, loads, invalidations, locks and filters."""
