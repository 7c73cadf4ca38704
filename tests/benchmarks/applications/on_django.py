"""A Django shop. A request reads a row, updates it and adds another, in one transaction."""

import os

import django
from django.conf import settings
from sqlalchemy import make_url

_URL = make_url(os.environ["DATABASE_URL"])
settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.middleware.common.CommonMiddleware",
    ],
    DATABASES={
        "default": {
            "ENGINE": f"django.db.backends.{_URL.get_backend_name().replace('sqlite', 'sqlite3')}",
            "NAME": _URL.database,
            "HOST": _URL.query.get("host", _URL.host),
            "USER": _URL.username,
        }
    },
)
django.setup()

from django.db import connection, models, transaction  # noqa: E402
from django.http import JsonResponse  # noqa: E402
from django.test import Client  # noqa: E402
from django.urls import path  # noqa: E402


class Product(models.Model):
    sold = models.IntegerField()

    class Meta:
        app_label = "shop"


class Order(models.Model):
    product = models.ForeignKey(Product, models.CASCADE)

    class Meta:
        app_label = "shop"


def buy(request, pk):
    product = Product.objects.get(pk=pk)
    with transaction.atomic():
        Product.objects.filter(pk=pk).update(sold=models.F("sold") + 1)
        order = Order.objects.create(product=product)
    return JsonResponse({"order": order.pk})


urlpatterns = [path("buy/<int:pk>", buy)]


def create_tables():
    with connection.schema_editor() as editor:
        editor.create_model(Product)
        editor.create_model(Order)
    Product.objects.create(pk=1, sold=0)
    connection.close()


def boot():
    return Client()


def request(client):
    return client.post("/buy/1").json()["order"]
