"""`--ssh`: the launcher runs on a server, and the capture folder comes back."""
