"""The Python client beside plain redis-py, valkey-glide, dogpile.cache and cashews.

libraries   the other libraries, each at its best
callers     each call, as an application would write it, on `values`
calls       what each is compared with; `timing` measures them
tags        the same for tags and permits
stampede    many callers of one missing key; `herd` runs them in real processes
node        a hit through the Node.js client
"""
