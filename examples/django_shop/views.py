"""The pages. Each shows what is cached, and has a form that changes it."""

from typing import Any

from django import forms
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import path

from . import cache
from .models import Category, Product

LAST_PAGE = 10_000
ProductForm = forms.modelform_factory(Product, fields=["name", "price"])
CategoryForm = forms.modelform_factory(Category, fields=["name"])


def product(request: HttpRequest, pk: int) -> HttpResponse:
    if (found := cache.get_product(pk)) is None:
        raise Http404
    return render(request, "product.html", {"product": found, "form": ProductForm(instance=found)})


def category(request: HttpRequest, pk: int, page: int = 1) -> HttpResponse:
    if not 1 <= page <= LAST_PAGE or (found := cache.get_category(pk)) is None:
        raise Http404
    products = cache.list_products(pk, page)
    context = {
        "category": found,
        "products": products,
        "next_page": page + 1 if len(products) == cache.PAGE_SIZE else None,
        "rename": CategoryForm(instance=found, auto_id=False),
        "add": ProductForm(),
    }
    return render(request, "category.html", context)


# Writes start from the database's row, never from the cached one.


@transaction.atomic
def edit_product(request: HttpRequest, pk: int) -> HttpResponse:
    return save(ProductForm(request.POST, instance=get_object_or_404(Product, pk=pk)), "product")


@transaction.atomic
def add_product(request: HttpRequest, pk: int) -> HttpResponse:
    new = Product(category=get_object_or_404(Category, pk=pk))
    return save(ProductForm(request.POST, instance=new), "product")


@transaction.atomic
def rename_category(request: HttpRequest, pk: int) -> HttpResponse:
    return save(CategoryForm(request.POST, instance=get_object_or_404(Category, pk=pk)), "category")


def save(form: "forms.ModelForm[Any]", page: str) -> HttpResponse:
    if not form.is_valid():
        return HttpResponse(form.errors.as_ul(), status=400)
    return redirect(page, form.save().pk)


urlpatterns = [
    path("products/<int:pk>", product, name="product"),
    path("products/<int:pk>/edit", edit_product, name="edit"),
    path("categories/<int:pk>", category, name="category"),
    path("categories/<int:pk>/page/<int:page>", category, name="category"),
    path("categories/<int:pk>/add", add_product, name="add"),
    path("categories/<int:pk>/rename", rename_category, name="rename"),
]
