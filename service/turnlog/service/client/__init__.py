"""The public client. `turnlog` exports its two faces."""
