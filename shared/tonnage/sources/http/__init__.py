"""HTTP to a user's source: guarded, authenticated, and with every failure named.

The API imports this package to check a source, so httpx and the clouds' libraries load only when
a connection is opened.
"""
