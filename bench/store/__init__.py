"""The store beside its peers, and beside itself at other sizes."""
