"""The same jobs in other libraries, each optimized for speed. Never make one slower."""
