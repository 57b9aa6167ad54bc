"""The label map as NVTX marks. tests/nsight sends them through the real nsys."""

from trace_tools.model import markers


def test_pieces_are_joined_whatever_their_order_and_a_map_with_one_missing_is_left_out():
    first, second, cut = (markers.map_marks(text, 4) for text in ("abcdefghij", "ABCDEFGHIJ", "0123456789"))
    assert [mark.split(":", 2)[2] for mark in first] == ["0/3:abcd", "1/3:efgh", "2/3:ij"]
    foreign = ["step 1", markers.MAP, markers.MAP + "x:5/1:text"]
    assert markers.parse_maps([*first[::-1], *cut[1:], *second, *foreign, *first]) == ["abcdefghij", "ABCDEFGHIJ"]
