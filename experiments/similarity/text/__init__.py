"""Duplicate detection and search among texts, with an n-gram or a BiLSTM encoder."""
