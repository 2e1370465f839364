import sys

from tests.fuzz_inputs.running import main

sys.exit(main(*sys.argv[1:]))
