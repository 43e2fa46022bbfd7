"""Data sets: readers, column encoding, the test split, and the partition of samples among nodes."""
