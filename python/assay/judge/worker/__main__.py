"""A nursery in a new interpreter. Its argument is the descriptor of its socket."""

import sys

from assay.judge.worker.nursery import serve

serve(int(sys.argv[1]))
