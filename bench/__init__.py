"""cguard beside the native commands that bound it and the best alternatives. Run `python -m bench --help`.

catalog/    what is compared, and the targets: tables, plus probes for what is not a steady stream of calls
client/     the Python client's calls, and stampedes across processes
contest     interleaved turns, and their medians and ratios
load        the load generator; `step` is its notation for commands and the replies they must get
datasets   filled databases, shared between comparisons
report      text and Markdown; `saved` is JSON, and `chart` draws the ratios
"""
