"""cguard beside the native commands that bound it and the best alternatives. Run `python -m bench --help`.

catalog/    what is compared, and the targets: tables, plus probes for what is not a steady stream of calls
contest     interleaved turns, and their medians and ratios
load        the load generator; `step` is its notation for commands and the replies they must get
report      text and JSON; `chart` draws the ratios
"""
