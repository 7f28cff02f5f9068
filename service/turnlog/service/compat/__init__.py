"""Other products' protocols, as doors on the use cases in `app`."""
