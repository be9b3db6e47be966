"""The shipped settings of `vggd train`. This file makes the folder install as vggd_ns.configs."""
