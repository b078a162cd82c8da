"""The tables. They know nothing of the cache."""

from decimal import Decimal

from django.db import models


class Category(models.Model):
    name: "models.CharField[str, str]" = models.CharField(max_length=200)

    def __str__(self) -> str:
        return self.name


class Product(models.Model):
    category: "models.ForeignKey[Category, Category]" = models.ForeignKey(Category, models.CASCADE)
    category_id: int
    name: "models.CharField[str, str]" = models.CharField(max_length=200)
    price: "models.DecimalField[Decimal, Decimal]" = models.DecimalField(max_digits=9, decimal_places=2)
