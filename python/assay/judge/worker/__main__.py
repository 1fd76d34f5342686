"""A worker in a new interpreter. Its argument is the descriptor of its connection."""

import sys

from assay.judge.worker.server import serve

serve(int(sys.argv[1]))
