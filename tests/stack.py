"""Fixtures that run the roles of turnlog on the test servers."""
