import os
import subprocess
import sys

import pytest

SCRIPT = "import corrteach; print('Pagel\\'s λ, χ² = −1, é, 木')"


@pytest.mark.parametrize(
    ("encoding", "shown"),
    [("cp1252", "Pagel's lambda, chi² = -1, é, \\u6728"), ("utf-8", "Pagel's λ, χ² = −1, é, 木")],
)
def test_symbols_can_be_printed_to_a_pipe_in_any_encoding(encoding, shown):
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment)
    assert printed.decode(encoding).strip() == shown
