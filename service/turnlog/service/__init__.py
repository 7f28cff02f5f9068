"""Settings, the client, the command line, HTTP, the console and the local servers."""
