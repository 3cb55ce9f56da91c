from tests.audit.conftest import day, installation

__all__ = ["day", "installation"]
