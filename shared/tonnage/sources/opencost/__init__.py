"""Reads a cluster from the allocation and assets APIs of OpenCost or Kubecost."""
