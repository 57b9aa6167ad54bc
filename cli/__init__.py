"""The `graphlabel` command."""
