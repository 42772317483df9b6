import json
from datetime import UTC, datetime

import pytest
from botocore.stub import Stubber

from tests.support.google import error, gcp_account, key_file
from tests.support.money import product
from tests.support.money_google import answer_catalog, sku
from tonnage.clouds.aws.access import AwsAccess
from tonnage.clouds.gcp.access import GoogleAccess
from tools import refresh_list_prices as tool


@pytest.fixture
def table(tmp_path):
    (path := tmp_path / "list_prices.json").write_bytes(tool.TABLE.read_bytes())
    return path


@pytest.fixture
def pricing(monkeypatch, google):
    access = AwsAccess(None)
    monkeypatch.setattr(tool, "AwsAccess", lambda _: access)
    monkeypatch.setattr(tool, "GoogleAccess", lambda _: GoogleAccess(gcp_account(), key_file()))
    parts = {"Core": 0.025, "Ram": 0.003}
    here = {"regions": ["us-central1"]}
    answer_catalog(
        google, [sku(f"E2 Instance {n} running in Americas", p, **here) for n, p in parts.items()]
    )
    with Stubber(access.client("pricing", "us-east-1")) as stubber:
        yield stubber


def test_prices_change_and_every_row_stays(table, pricing, capsys):
    before = json.loads(table.read_text())["types"]
    listed = [product("m5.large", 0.09), product("c5.large", 0), product("z9.large", 1)]
    pricing.add_response("get_products", {"PriceList": listed})

    assert tool.main(["--table", str(table)]) == 0

    after = json.loads(table.read_text())
    assert list(after["types"]) == list(before)
    prices = [after["types"][name][-1] for name in ("m5.large", "c5.large", "e2-micro")]
    assert prices == [0.09, before["c5.large"][-1], 0.00925]
    assert after["as_of"] == f"{datetime.now(UTC):%Y-%m}"
    assert f"m5.large: {before['m5.large'][-1]} -> 0.09" in capsys.readouterr().out


def test_failed_calls_leave_the_table_as_it_was(table, pricing, google, capsys):
    pricing.add_response("get_products", {"PriceList": [product("m5.large", 9)], "NextToken": "2"})
    pricing.add_client_error("get_products", "ThrottlingException")
    google.fail("/skus", error(403, "no"))
    assert tool.main(["--table", str(table)]) == 1
    assert table.read_bytes() == tool.TABLE.read_bytes()
    assert capsys.readouterr().err.count("every price is kept") == 2


def test_an_empty_answer_does_not_date_the_table(table, pricing):
    table.write_text(json.dumps(json.loads(table.read_text()) | {"as_of": "2020-01"}))
    pricing.add_response("get_products", {"PriceList": []})
    assert tool.main(["--table", str(table)]) == 1
    assert json.loads(table.read_text())["as_of"] == "2020-01"
