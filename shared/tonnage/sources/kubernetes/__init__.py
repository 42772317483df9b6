"""A client of the Kubernetes API that can only GET, and the ways to sign in to one."""
