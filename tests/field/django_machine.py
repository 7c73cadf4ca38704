"""A Django shop: settings, models, views and the database are all made at import."""

import tempfile

import django
from django.conf import settings
from hypothesis import strategies as st
from hypothesis.stateful import invariant, rule

from holdback import Simulation

FOLDER = tempfile.TemporaryDirectory()
settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.sessions"],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
    ],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{FOLDER.name}/db"}},
)
django.setup()

from django.core.cache import cache  # noqa: E402
from django.db import OperationalError, connection, models, transaction  # noqa: E402
from django.http import JsonResponse  # noqa: E402
from django.test import Client  # noqa: E402
from django.urls import path  # noqa: E402


class Product(models.Model):
    stock = models.IntegerField()

    class Meta:
        app_label = "shop"


class Order(models.Model):
    product = models.ForeignKey(Product, models.CASCADE)
    placed = models.DateTimeField(auto_now_add=True)

    class Meta:
        app_label = "shop"


def buy(request, pk):
    if cache.get(f"sold-out-{pk}"):
        return JsonResponse({"sold": False})
    with transaction.atomic():
        sold = Product.objects.filter(pk=pk, stock__gt=0).update(stock=models.F("stock") - 1)
        if sold:
            Order.objects.create(product_id=pk)
    cache.set(f"sold-out-{pk}", not sold, 30)
    return JsonResponse({"sold": bool(sold)})


def buy_unguarded(request, pk):
    product = Product.objects.get(pk=pk)
    if sold := product.stock > 0:
        product.stock -= 1
        product.save()
    return JsonResponse({"sold": sold})


urlpatterns = [path("buy/<int:pk>", buy), path("unguarded/<int:pk>", buy_unguarded)]
with connection.schema_editor() as editor:
    editor.create_model(Product)
    editor.create_model(Order)
Product.objects.create(pk=1, stock=2)


class Shop(Simulation):
    url = "/buy/1"

    def __init__(self):
        super().__init__()
        self.nodes = [self.world.node(name, lambda _: None) for name in ("web1", "web2")]
        self.purchases = []

    @rule(node=st.integers(0, 1))
    def buy(self, node):
        purchase = self.nodes[node].call(
            lambda _: Client().post(self.url).json()["sold"], raises=OperationalError
        )
        self.purchases.append(purchase)

    @invariant()
    def nothing_is_oversold(self):
        assert sum(bool(each.result) for each in self.purchases) <= 2


class Oversells(Shop):
    url = "/unguarded/1"
