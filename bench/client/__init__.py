"""The Python client beside plain redis-py, dogpile.cache and cashews.

libraries   the other libraries, each at its best
callers     each call, as an application would write it; `calls` times them
stampede    many callers of one missing key; `herd` runs them in real processes
"""
