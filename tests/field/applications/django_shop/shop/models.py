from django.db import models


class Item(models.Model):
    stock = models.IntegerField()
