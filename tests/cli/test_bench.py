import json

from tests.support.reading import write_numbered
from unischema.cli.main import main


def test_bench(tmp_path, capsys):
    url = write_numbered(tmp_path / "data", range(30))
    quick = ["bench", url, "--seconds", "0.01"]
    assert main([*quick, "--batch-size", "10", "--image-size", "2x2", "--field", "image", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["epoch_rows"] == 30
    assert found["diagnostics"]["rows"] == 10 * found["diagnostics"]["items"] >= 20
    assert main([*quick, "--rows", "--no-decode"]) == 0
    assert "for 30 rows" in capsys.readouterr().out
    assert main([*quick, "--image-size", "big"]) == 2
    assert "224x224" in capsys.readouterr().err
