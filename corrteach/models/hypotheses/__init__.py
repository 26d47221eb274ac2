"""Tests and limits of the coefficients that hold their level on small designs.

`replication` finds the units that a comparison rests on, and `term_tests` picks the test for them: one of
`wald`'s, a likelihood ratio, or `null_simulation`. `contrast_limits` turns that test into an interval.
"""
