"""What the test files share: a client, sample keys, ways to copy a dataset, and parsers."""
