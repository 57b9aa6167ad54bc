"""A file for each thing that graphlabel patches in torch."""
