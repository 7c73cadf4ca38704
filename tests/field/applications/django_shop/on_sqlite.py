from concurrent.futures import ThreadPoolExecutor

import pytest
from django.test import Client
from shop.models import Item

from holdback import simulated


@pytest.fixture
def item(db):
    return Item.objects.create(stock=1)


@pytest.mark.django_db(transaction=True)
@simulated
def test_tx():
    assert not Item.objects.exists()
    item = Item.objects.create(stock=1)
    with ThreadPoolExecutor(2) as pool:
        codes = list(pool.map(lambda _: Client().post(f"/buy/{item.pk}").status_code, range(2)))
    assert sorted(codes) == [200, 409]


@simulated
def test_db(item, admin_client):
    with ThreadPoolExecutor(2) as pool:
        codes = list(pool.map(lambda _: Client().post(f"/buy/{item.pk}").status_code, range(2)))
    assert sorted(codes) == [200, 409]
    assert admin_client.post(f"/buy/{item.pk}").wsgi_request.user.is_superuser


def test_later(item, client):
    assert Item.objects.count() == 1 and client.post(f"/buy/{item.pk}").status_code == 200
