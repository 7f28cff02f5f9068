"""The use cases with their authorisation, and the one place where settings become connected parts."""
