"""From the labels entered during a capture to its label map.

`tracker` tells the `recorder` of each label; at the end `build_map` makes the map, and the `registry` keeps it.
"""
