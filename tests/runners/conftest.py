from tests.runners.fixtures import _own_temporary_folder, machines, trtexec

__all__ = ["_own_temporary_folder", "machines", "trtexec"]
