from pathlib import Path

from assay.schemas.limits import Limits
from assay_store.settings import Settings

DOCS = Path(__file__).parents[2] / "docs"


def test_the_stated_limits_are_the_real_ones():
    page = (DOCS / "limits-and-security.md").read_text()
    assert [name for name, value in Limits() if f"| `{name.upper()}` | {value:,} |" not in page] == []


def test_every_setting_is_documented():
    page = (DOCS / "deployment.md").read_text()
    assert [name for name in Settings.model_fields if f"| `ASSAY_{name.upper()}" not in page] == []
