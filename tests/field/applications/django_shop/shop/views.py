import os

from django.db.models import F
from django.http import HttpResponse
from django.urls import path

from shop.models import Item


def buy(request, pk):
    if os.environ.get("FIXED"):
        return HttpResponse(
            status=200
            if Item.objects.filter(pk=pk, stock__gt=0).update(stock=F("stock") - 1)
            else 409
        )
    item = Item.objects.get(pk=pk)
    if item.stock < 1:
        return HttpResponse(status=409)
    item.stock -= 1
    item.save()
    return HttpResponse()


urlpatterns = [path("buy/<int:pk>", buy)]
