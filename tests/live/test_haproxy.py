import time

import httpx
import pytest

from foresail.errors import ForesailError
from foresail.scaler.monitor import Collector
from foresail.scaler.monitor.haproxy import HaproxySource
from foresail.scaler.monitor.meter import Feed
from support import eventually
from support.lab import SITE, STATS

pytestmark = pytest.mark.usefixtures("shop")


def visit(times):
    with httpx.Client(trust_env=False) as client:
        for _ in range(times):
            client.get(SITE)


def test_it_counts_requests_not_connections_nor_its_own_polls():
    source = HaproxySource(STATS)
    before = source.read()["web"]
    visit(25)
    assert source.read()["web"] - before == 25


def test_a_tcp_frontend_is_unknown_rather_than_zero():
    collector = Collector(HaproxySource(STATS), time.time)
    collector.wanted.add("raw")
    with pytest.raises(ForesailError, match=r"no HTTP requests for raw\. It counts them for: web"):
        collector.poll()


def test_a_reload_is_noticed_even_when_the_count_has_passed_its_old_value(shop):
    source = HaproxySource(STATS)
    shop.reload_proxy()
    eventually(lambda: source.read()["web"] == 0)
    visit(3)
    for _ in range(50):
        polls = source.read()["admin"]
    collector = Collector(source, time.time)
    feed = Feed(collector, "web", stale_s=600, keep_s=600)
    collector.poll()
    feed.update()
    shop.reload_proxy()
    eventually(lambda: source.read()["admin"] < polls)
    visit(5)
    collector.poll()
    feed.update()
    assert not feed.fresh(time.time())


@pytest.mark.parametrize(
    "url", [STATS.replace("stats-", "wrong-"), STATS.replace("8404", "8405"), STATS[:-5]]
)
def test_errors_never_show_the_password(url):
    with pytest.raises(ForesailError, match=r"HAProxy at 127\.0\.0\.1") as error:
        HaproxySource(url).read()
    assert "secret" not in str(error.value)
