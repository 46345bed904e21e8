"""What every stage shares: errors, vocabulary, files and tables."""
