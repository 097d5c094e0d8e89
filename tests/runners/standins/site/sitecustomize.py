"""With this folder on PYTHONPATH, the child processes that perfwatch starts get the stand-ins."""

from tests.runners.standins.machine import install_from_environment

install_from_environment()
