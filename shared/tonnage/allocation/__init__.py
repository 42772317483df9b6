"""Splits a cluster's cost among its workloads, and says what to change to pay less.

Every sum of floats here is `math.fsum`, which is exact: the order of rows changes no bit.
"""
