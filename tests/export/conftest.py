import pytest
from click.testing import CliRunner

from edge_export.cli.export import export as export_command


@pytest.fixture(scope="session")
def export():
    """edge-export in this process, which spares each test the import of PyTorch."""

    def call(checkpoint, bundle, *options, status=0):
        arguments = [str(item) for item in (checkpoint, "-o", bundle, *options)]
        result = CliRunner().invoke(export_command, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return call
