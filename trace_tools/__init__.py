"""Everything that happens once a trace file exists. Private: use it through `graphlabel`."""
