"""The codes of the findings about what a curve should reach. docs/check.md lists them."""

from enum import StrEnum


class ExpectedCode(StrEnum):
    BELOW_EXPECTED = "below_expected"
    MAYBE_BELOW_EXPECTED = "maybe_below_expected"
    DESCRIPTION_MISMATCH = "description_mismatch"
    NOT_JUDGED_AGAINST_HARDWARE = "not_judged_against_hardware"
    RELATIVE_ONLY = "relative_only"
    LINK_SHARE = "link_share"
    FLOOR_MET = "floor_met"
    ASSUMED_HARDWARE = "assumed_hardware"
    ABOVE_LINK_RATE = "above_link_rate"
    TWO_NODE_BUSBW = "two_node_busbw"
    ALL_TO_ALL_BUSBW = "all_to_all_busbw"
    NVLINK_RACK_BUSBW = "nvlink_rack_busbw"
